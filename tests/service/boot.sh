#!/usr/bin/env bash
# usage: boot.sh EMPTY_DIR PAYLOAD_DIR SCENARIO TOOLS_DIR
# Process 1 of machine.sh's namespaces. It builds the root, starts the scenario, and becomes systemd. The scenario's
# status goes to descriptor 3.
set -euo pipefail
here=$(dirname -- "$(realpath -- "${BASH_SOURCE[0]}")")
layers=$1 payload=$2 scenario=$3 tools=$4
if (($$ != 1)); then
  echo "this is for machine.sh to start" >&2
  exit 2
fi
umask 022

mount -t tmpfs layers "$layers"
mkdir -- "$layers"/{upper,work,root}
mount -t overlay -o "lowerdir=/,upperdir=$layers/upper,workdir=$layers/work" root "$layers/root"
cd -- "$layers/root"

# What the kernel shares with the real machine is read-only, or absent.
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 dev dev
cp -a /dev/{null,zero,full,random,urandom,tty} dev
mount -t tmpfs -o mode=755,nosuid,nodev,noexec run run
mount -t tmpfs tmp tmp
ip link set lo up

mkdir -p usr/local/test
cp -r -- "$here"/{checks.sh,scenarios} "$payload"/* usr/local/test
if [[ -n $tools ]]; then cp -r -- "$tools/." usr/local/test/tools; fi
chmod -R a+rX usr/local/test
# Nothing may depend on the checkout or the build.
for hidden in "$(realpath -- "$payload/../../..")" "$(realpath -- "$here/../..")"; do
  if [[ -d .$hidden ]]; then mount -t tmpfs hidden ".$hidden"; fi
done

mkdir old-root
pivot_root . old-root
umount --lazy /old-root
mount --make-rshared /

# None of the real machine's services start, and packages may start theirs.
rm -rf /etc/systemd/{system,user}/* /lib/systemd/{system,user}/*.wants /lib/systemd/{system,user}-generators \
  /etc/fstab /usr/sbin/policy-rc.d /var/log/journal /etc/dpkg/dpkg.cfg.d/*
printf '[Journal]\nAudit=no\nReadKMsg=no\n' > /etc/systemd/journald.conf
printf '[Manager]\nDefaultLimitCORE=0\n' > /etc/systemd/system.conf
printf '[Unit]\nWants=basic.target systemd-journald.service systemd-journald-dev-log.socket\nAfter=basic.target\n' \
  > /etc/systemd/system/test.target
ln -s /dev/null /etc/systemd/system/systemd-journald-audit.socket
# Indexing the manual after every install would take longer than the tests.
sed -i '/ man-db/d' /var/lib/dpkg/triggers/File
systemd-id128 new > /etc/machine-id

environment=(env -i PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 HOME=/root)
powers=(setpriv --bounding-set '-sys_boot,-sys_module,-sys_rawio,-sys_time,-syslog,-audit_control,-audit_read')
{
  status=0
  "${powers[@]}" "${environment[@]}" bash "/usr/local/test/scenarios/$scenario.sh" 3>&- || status=$?
  echo "$status" >&3
} &
exec "${powers[@]}" "${environment[@]}" container=clmux-test /lib/systemd/systemd --unit=test.target 3>&-
