#include "client/ctl/inspect/doctor.hpp"

#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <list>
#include <set>

#include <nlohmann/json.hpp>

#include "client/ctl/admin.hpp"
#include "client/ctl/process/private_daemon.hpp"
#include "common/base/text.hpp"
#include "common/os/driver_faults.hpp"
#include "common/os/icd_files.hpp"
#include "common/os/program_path.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/handshake.hpp"

namespace clmux::ctl {
namespace {

namespace fs = std::filesystem;
using common::error_code;
using common::printable;
using common::result;

constexpr int probe_time_ms = 60'000;

/// A signal has come that ends the program, once its children and their files have gone.
struct interruption {};

/// A clmux-probe, killed by the destructor.
class probe {
 public:
  probe(const signal_inbox& signals, std::vector<std::string> arguments, const std::string& device = {})
      : m_signals{signals} {
    arguments.insert(arguments.begin(), common::beside_this_program(CLMUX_PROBE_PATH));
    auto ends = make_pipe();
    if (!ends) return;
    m_pid = start(std::move(arguments), signals, SIGKILL, [&] {
              ::dup2(ends->writing.get(), STDOUT_FILENO);
              ::setenv("CLMUX_DEVICE", device.c_str(), 1);
              ::setenv(common::probe_variable, "1", 1);
            }).value_or(0);
    m_output = std::move(ends->reading);
  }
  probe(const probe&) = delete;
  probe& operator=(const probe&) = delete;
  ~probe() {
    if (m_pid > 0 && ::kill(m_pid, SIGKILL) == 0) reap(m_pid, 0);
  }

  /// What its next check found wrong, if anything.
  std::optional<std::string> next_fault() {
    std::string line;
    for (char letter = 0; letter != '\n'; line += letter) {
      pollfd watched{m_output.get(), POLLIN};
      while (const auto signal = m_signals.next(m_output.get(), probe_time_ms)) {
        if (signal->ssi_signo != SIGCHLD) throw interruption{};
      }
      if (::poll(&watched, 1, 0) != 1)
        return "the check took over a minute: see whether `clmuxctl status` has its worker as responding";
      if (::read(m_output.get(), &letter, 1) != 1)
        return "the check crashed or did not start: check the driver, and clmux's installation";
    }
    line.pop_back();
    return line == "ok" ? std::nullopt : std::optional{line};
  }

 private:
  const signal_inbox& m_signals;
  pid_t m_pid = 0;
  common::descriptor m_output;
};

class examination {
 public:
  examination(const signal_inbox& signals, style form) : m_signals{signals}, m_form{form}, m_own_daemon{signals} {}

  /// Every process is started before the first use of gRPC.
  void run(const result<v1::DeviceList>& listed) {
    const result<v1::DeviceList> devices = check_daemon(listed);
    check_drivers(devices && !devices->devices().empty());
    check_process_limits();
    if (!devices) return;
    check_devices(*devices);
    const auto daemon = admin::connect();
    v1::GetStatusRequest request;
    request.set_folders(true);
    const auto status = daemon.and_then([&](const admin& each) { return each.call(request); });
    if (!status) return note("daemon", failed, status.error().message);
    for (const v1::Folder& folder : status->folders()) check_disk(folder);
    check_workers(*devices, *status);
    check_daemon_limits(*daemon, *status);
  }

  [[nodiscard]] result<> report() const {
    json checks = json::array();
    std::size_t failures = 0;
    for (const finding& each : m_findings) {
      checks.push_back({{"check", each.check}, {"result", each.verdict}, {"text", each.text}});
      failures += each.verdict == failed ? 1U : 0U;
    }
    result<> printed = print(m_form == style::json ? document({{"checks", checks}}) : "");
    if (!printed || failures == 0) return printed;
    return common::fail(error_code::runtime, "checks that failed: {}; each is listed with its cure", failures);
  }

 private:
  static constexpr std::string_view ok = "ok";
  static constexpr std::string_view warning = "warning";
  static constexpr std::string_view failed = "failed";

  struct finding {
    std::string_view check;
    std::string_view verdict;
    /// Safe for a terminal.
    std::string text;
  };

  void note(std::string_view check, std::string_view verdict, std::string text) {
    // At once, since the next check may take long.
    if (m_form == style::tables) static_cast<void>(print(fmt::format("{:8} {:12} {}\n", verdict, check, text)));
    m_findings.push_back({check, verdict, std::move(text)});
  }

  /// The devices of the daemon that is there, or else of a private one.
  result<v1::DeviceList> check_daemon(const result<v1::DeviceList>& devices) {
    if (devices || devices.error().code == error_code::permission_denied) {
      note("socket", ok, "a daemon is in " + printable(common::daemon_directory()));
      note("permissions", devices ? ok : failed,
           devices ? "user " + printable(common::user_text(::geteuid())) + " may use it" : devices.error().message);
      return devices;
    }
    note("socket", failed, devices.error().message);
    if (const auto launched = m_own_daemon.launch({}); !launched || !launched->is_success()) return devices;
    note("socket", ok, "the other checks use a private daemon");
    return ask_for_devices();
  }

  /// A client needs neither loader nor driver, so in a container they may be missing.
  void check_drivers(bool has_devices) {
    const auto fault = [&](std::string_view check, const std::string& text) {
      note(check, has_devices ? warning : failed, has_devices ? text + "; only the daemon needs it" : text);
    };
    if (const auto cause = probe{m_signals, {"load", "libOpenCL.so.1"}}.next_fault()) {
      fault("loader", printable(*cause) + ": install ocl-icd-libopencl1");
    } else {
      note("loader", ok, "libOpenCL.so.1 loads");
    }
    const fs::path vendors = common::icd_vendors();
    auto files = common::icd_files(vendors);
    std::erase_if(files, [](const auto& entry) { return common::is_own_icd(entry.second); });
    if (files.empty())
      fault("drivers", printable(vendors.native()) + " names no driver: install one, such as pocl-opencl-icd");
    for (const auto& [file, library] : files) {
      const auto cause =
          library.empty() ? "it is empty or unreadable" : probe{m_signals, {"load", library}}.next_fault();
      if (!cause) note("drivers", ok, printable(library) + " loads");
      if (cause) fault("drivers", common::explain_load_failure(file, library, *cause));
    }
  }

  void check_process_limits() {
    const auto limit_of = [](auto resource) {
      rlimit limit{};
      return ::getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
    };
    constexpr rlim_t few_files = 256;
    const std::size_t before = m_findings.size();
    if (const rlim_t files = limit_of(RLIMIT_NOFILE); files < few_files)
      note("limits", warning,
           fmt::format("only {} open files, and each large buffer takes one: raise `ulimit -n`", files));
    if (const rlim_t size = limit_of(RLIMIT_FSIZE); size != RLIM_INFINITY)
      note("limits", warning,
           "no buffer can be larger than " + common::size_text(size) + ": set `ulimit -f unlimited`");
    if (const rlim_t size = limit_of(RLIMIT_AS); size != RLIM_INFINITY)
      note("limits", warning,
           "buffers and threads share " + common::size_text(size) + " of addresses: set `ulimit -v unlimited`");
    if (m_findings.size() == before) note("limits", ok, "this process's limits on files and addresses are ample");
  }

  void check_devices(const v1::DeviceList& list) {
    if (list.devices().empty()) note("devices", failed, common::no_device_text);
    const bool lists_gpu = std::any_of(list.devices().begin(), list.devices().end(),
                                       [](const v1::Device& each) { return each.type() == v1::DEVICE_TYPE_GPU; });
    for (const char* node : {"/dev/nvidiactl", "/dev/kfd", "/dev/dri/renderD128"}) {
      if (lists_gpu || ::access(node, F_OK) != 0) continue;
      note("devices", warning,
           fmt::format("{} exists, but the daemon lists no GPU: install its OpenCL driver, let the daemon's user "
                       "open that file, and restart the daemon",
                       node));
    }
    for (const v1::Device& device : list.devices()) check_device(device);
  }

  void check_device(const v1::Device& device) {
    const std::string name = fmt::format("device {} ({})", device.index(), printable(device.name()));
    std::vector<std::string> arguments{"use"};
    for (const v1::Location& each : device.locations()) arguments.push_back(std::to_string(each.id()));
    probe& user = m_probes.emplace_back(m_signals, arguments, std::to_string(device.index()));
    if (const auto fault = user.next_fault()) return note("kernel", failed, name + ": " + printable(*fault));
    note("kernel", ok, name + (device.has_compiler() ? " ran a kernel" : " has no compiler, and filled a buffer"));
    if (device.type() == v1::DEVICE_TYPE_CPU)
      note("affinity", ok, name + " runs kernels on the daemon's CPUs, whichever a client is bound to");
    if (device.has_locations() && device.locations().empty())
      note("locations", warning,
           name + " can place buffers, but no size is checked: list its `locations` in `[[device]]`");
    for (const v1::Location& each : device.locations()) {
      const std::string place = fmt::format("{}, location {} ({})", name, each.id(), printable(each.name()));
      const auto fault = user.next_fault();
      note("locations", fault ? failed : ok,
           fault ? place + ": " + printable(*fault) + ": make `locations` agree with the board"
                 : place + " holds a buffer");
    }
  }

  void check_disk(const v1::Folder& folder) {
    // One large program can take this much to build.
    constexpr std::uint64_t little_room = std::uint64_t{64} << 20;
    const std::string disk = printable(fmt::format("the disk under {}, {},", folder.purpose(), folder.path()));
    const std::string cure =
        fmt::format("free some space or quota there, or move it with the daemon's {}", printable(folder.setting()));
    const std::string left = common::size_text(folder.free_bytes());
    if (folder.full()) return note("disk", failed, fmt::format("{} is full: {}", disk, cure));
    if (folder.free_bytes() < little_room)
      return note("disk", warning, fmt::format("{} is nearly full, with {} left: {}", disk, left, cure));
    note("disk", ok, fmt::format("{} has {} left", disk, left));
  }

  /// Those that the probes have sessions with.
  void check_workers(const v1::DeviceList& list, const v1::Status& status) {
    for (const v1::SessionStatus& session : status.sessions()) {
      const auto host = std::find_if(status.workers().begin(), status.workers().end(),
                                     [&](const v1::WorkerStatus& each) { return each.pid() == session.worker_pid(); });
      if (host == status.workers().end() || !session.probe()) continue;
      const std::string name = fmt::format("the worker for device {}", session.device());
      check_confinement(name, host->confinement());
      const auto device = std::ranges::find(list.devices(), session.device(), &v1::Device::index);
      if (device != list.devices().end()) check_backend(name, *host, *device);
    }
  }

  void check_confinement(const std::string& name, const v1::Confinement& held) {
    if (held.landlock() && held.seccomp())
      return note("confinement", ok, name + " is confined by Landlock and seccomp");
    note("confinement", warning,
         fmt::format(
             "{} lacks {}: leave `[confinement]` enabled, on Linux 5.19 or later with landlock among its `lsm=`", name,
             held.landlock()  ? "seccomp"
             : held.seccomp() ? "Landlock"
                              : "Landlock and seccomp"));
  }

  void check_backend(const std::string& name, const v1::WorkerStatus& host, const v1::Device& device) {
    if (!host.why_not_cuda().empty()) {
      note("backend", warning,
           fmt::format(R"({} runs through OpenCL, which is slower than CUDA, as {}: check NVIDIA's driver, or set )"
                       R"(`backend = "opencl"` in `[[device]]`)",
                       name, printable(host.why_not_cuda())));
    } else if (host.backend() == "cuda") {
      note("backend", ok, name + " runs through CUDA");
    } else if (host.backend() == "opencl" && device.platform().name().starts_with("NVIDIA")) {
      note("backend", ok, name + " runs through OpenCL, as its `backend` is set");
    }
  }

  void check_daemon_limits(const admin& daemon, const v1::Status& status) {
    v1::ChangeLimitsRequest request;
    request.mutable_target()->set_uid(::geteuid());
    auto own = daemon.call(request);
    // Through a grant the caller has another uid, and sees only the grant's limits and sessions.
    const bool is_granted = !own && own.error().code == common::error_code::permission_denied;
    if (is_granted) own = daemon.call(v1::ChangeLimitsRequest{});
    if (!own) return note("limits", warning, own.error().message);
    std::uint64_t sessions = 0;
    std::uint64_t bytes = 0;
    for (const v1::SessionStatus& each : status.sessions()) {
      if (!is_granted && each.uid() != ::geteuid()) continue;
      ++sessions;
      bytes += each.usage().buffer_bytes();
    }
    const auto is_near = [](std::uint64_t used, std::uint64_t most) { return most != 0 && used >= most - most / 10; };
    const char* key = is_near(sessions, own->limits().user_sessions()) ? "user_sessions"
                      : is_near(bytes, own->limits().user_memory())    ? "user_memory"
                                                                       : nullptr;
    if (key == nullptr) return note("limits", ok, "this user is well within the daemon's limits");
    note("limits", warning,
         fmt::format("this user is near the daemon's `{}`: end some programs, or have it raised", key));
  }

  const signal_inbox& m_signals;
  style m_form;
  private_daemon m_own_daemon;
  /// They keep their sessions, so that their workers can be looked at.
  std::list<probe> m_probes;
  std::vector<finding> m_findings;
};

}  // namespace

result<> run_doctor(style form) try {
  // Before signals are held back, so that Ctrl-C ends the wait for a daemon that does not answer.
  const result<v1::DeviceList> listed = ask_for_devices();
  return signal_inbox::open().and_then([&](const signal_inbox& signals) {
    examination node{signals, form};
    node.run(listed);
    return node.report();
  });
} catch (const interruption&) {
  return common::fail(error_code::runtime, "interrupted");
}

}  // namespace clmux::ctl
