#!/usr/bin/env bash
# Measures the direct tenant through PoCL-Remote beside clmux. PREFIX is a conda environment with conda-forge's
# pocl-remote=6.0 and pocl-cpu=6.0.
#   pocl-remote.sh PREFIX PATH/TO/clmux-bench [ARGUMENT...]
set -euo pipefail
# pocld listens on every interface, whatever it is told.
[[ -n ${CLMUX_HAS_OWN_NETWORK:-} ]] || CLMUX_HAS_OWN_NETWORK=1 exec unshare --net --map-current-user --keep-caps "$0" "$@"
ip link set lo up

prefix=$(realpath -- "$1")
scratch=$(mktemp -d)
own_pocl=(env "OCL_ICD_VENDORS=$prefix/etc/OpenCL/vendors" "PATH=$prefix/bin:$PATH")
"${own_pocl[@]}" POCL_DEVICES=cpu "$prefix/bin/pocld" -a 127.0.0.1 -p 10998 > "$scratch/log" 2>&1 &
server=$!
trap 'kill "$server"; rm -rf -- "$scratch"' EXIT
until [[ -n $(ss -Hltn 'sport = 10998') ]]; do
  kill -0 "$server"
  sleep 0.1
done

remote=("${own_pocl[@]}" POCL_DEVICES=remote POCL_REMOTE0_PARAMETERS=127.0.0.1:10998/0 "$(dirname -- "$2")/bench-direct-tenant")
printf '#!/usr/bin/env bash\nexec %s\n' "$(printf '%q ' "${remote[@]}")" > "$scratch/tenant"
chmod +x "$scratch/tenant"
"$2" --rows ghi --baseline "$scratch/tenant" "${@:3}"
