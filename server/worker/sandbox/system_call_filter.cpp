#include "server/worker/sandbox/system_call_filter.hpp"

#include <fcntl.h>
#include <linux/sockios.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <initializer_list>
#include <memory>

namespace clmux::server {
namespace {

scmp_arg_cmp differs(unsigned argument, scmp_datum_t value) { return {argument, SCMP_CMP_NE, value, 0}; }

/// The kernel ignores the upper half of an `int` argument, so by default this does too.
scmp_arg_cmp equals(unsigned argument, scmp_datum_t value, scmp_datum_t mask = 0xffffffff) {
  return {argument, SCMP_CMP_MASKED_EQ, mask, value};
}

/// Allows whatever is not denied, since nobody can list what every vendor's driver calls.
class filter {
 public:
  /// libseccomp passes over a call that this architecture lacks.
  void deny(std::initializer_list<const char*> calls, std::initializer_list<scmp_arg_cmp> when = {}, int code = EPERM) {
    for (const char* call : calls) deny_number(::seccomp_syscall_resolve_name(call), when, code);
  }

  void deny_number(int call, std::initializer_list<scmp_arg_cmp> when = {}, int code = EPERM) {
    if (m_failure != 0) return;
    m_failure = -::seccomp_rule_add_array(m_rules.get(), SCMP_ACT_ERRNO(static_cast<unsigned>(code)), call,
                                          static_cast<unsigned>(when.size()), when.begin());
  }

  common::result<bool> load() {
    if (m_failure != 0) return common::fail_system("cannot create the worker's seccomp filter", m_failure);
    ::seccomp_attr_set(m_rules.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(EPERM));
    // Before Linux 5.16 a filter would otherwise turn speculative store bypass off, and slow a CPU's kernels.
    ::seccomp_attr_set(m_rules.get(), SCMP_FLTATR_CTL_SSB, 1);
    return ::seccomp_load(m_rules.get()) == 0;
  }

 private:
  std::unique_ptr<void, void (*)(void*)> m_rules{::seccomp_init(SCMP_ACT_ALLOW), ::seccomp_release};
  int m_failure = 0;
};

void deny_connections(filter& rules) {
  rules.deny({"connect"});
  rules.deny({"socket", "socketpair"}, {differs(0, AF_UNIX)});
  // A datagram reaches any address with no connection. For AF_UNIX, SOCK_RAW is another name for it.
  constexpr scmp_datum_t type_bits = 0xf;
  for (const scmp_datum_t type : {SOCK_DGRAM, SOCK_RAW})
    rules.deny({"socket", "socketpair"}, {equals(1, type, type_bits)});
}

void deny_other_processes(filter& rules) {
  rules.deny({"ptrace", "process_vm_readv", "process_vm_writev", "process_madvise", "pidfd_getfd", "kcmp"});

  rules.deny({"kill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"},
             {differs(0, static_cast<scmp_datum_t>(::getpid()))});
  rules.deny({"tkill", "pidfd_send_signal"});
  // These choose who gets SIGIO, or work the terminal that standard error may be.
  for (const scmp_datum_t command : {F_SETOWN, F_SETOWN_EX}) rules.deny({"fcntl"}, {equals(1, command)});
  for (const scmp_datum_t request : {FIOSETOWN, SIOCSPGRP, TIOCSTI, TIOCLINUX, TIOCSPGRP})
    rules.deny({"ioctl"}, {equals(1, request)});

  // 0 means the caller. A filter cannot tell the number of one of its threads from another process's.
  rules.deny({"prlimit64", "sched_setattr", "sched_setparam", "sched_setscheduler", "migrate_pages", "move_pages"},
             {differs(0, 0)});
  // ROCm gives its threads an affinity as it creates them, and gives up if that fails. It is only a wish, so the call
  // does nothing and reports success.
  rules.deny({"sched_setaffinity"}, {differs(0, 0)}, 0);
  rules.deny({"setpriority"}, {differs(0, PRIO_PROCESS)});
  rules.deny({"setpriority"}, {differs(1, 0)});
  rules.deny({"ioprio_set"});

  // Every process of the daemon's user shares these.
  rules.deny({"shmget", "shmat", "shmctl", "msgget", "msgsnd", "msgrcv", "msgctl", "semget", "semop", "semtimedop",
              "semctl", "mq_open", "mq_unlink", "add_key", "request_key", "keyctl"});
  // The supervisor ends what a worker has started by its process group.
  rules.deny({"setsid", "setpgid"});
}

/// Landlock lets these through on any file that the daemon's user owns.
void deny_file_attributes(filter& rules) {
  rules.deny({"chmod", "fchmod", "fchmodat", "chown", "fchown", "lchown", "fchownat", "setxattr", "lsetxattr",
              "fsetxattr", "removexattr", "lremovexattr", "fremovexattr", "utime", "utimes", "futimesat", "truncate",
              "inotify_add_watch", "fanotify_init"});
  // Before its third version, Landlock takes these for reading, or for nothing. A filter cannot read openat2's flags.
  for (const scmp_datum_t mode : {O_RDONLY, O_ACCMODE}) {
    rules.deny({"open"}, {equals(1, O_TRUNC | mode, O_TRUNC | O_ACCMODE)});
    rules.deny({"openat"}, {equals(2, O_TRUNC | mode, O_TRUNC | O_ACCMODE)});
  }
  rules.deny({"openat2"}, {}, ENOSYS);
  rules.deny({"utimensat"}, {differs(1, 0)});
  // fchmodat2, setxattrat, removexattrat and file_setattr are newer than libseccomp 2.5.4. Calls this recent have the
  // same number on x86, Arm, POWER and RISC-V.
  for (const int call : {452, 463, 466, 469}) rules.deny_number(call, {}, ENOSYS);
}

void deny_ways_around(filter& rules) {
  rules.deny({"io_uring_setup", "bpf", "perf_event_open", "userfaultfd", "unshare", "setns"});
  rules.deny({"clone"}, {equals(0, CLONE_NEWUSER, CLONE_NEWUSER)});
  // A filter cannot read its flags. On ENOSYS the C library calls `clone`.
  rules.deny({"clone3"}, {}, ENOSYS);
}

}  // namespace

common::result<bool> restrict_system_calls() {
  filter rules;
  deny_connections(rules);
  deny_other_processes(rules);
  deny_file_attributes(rules);
  deny_ways_around(rules);
  return rules.load();
}

}  // namespace clmux::server
