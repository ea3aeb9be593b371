// clmux-worker: takes the supervisor's orders on the main thread.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include <spdlog/cfg/env.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "common/os/driver_faults.hpp"
#include "common/os/icd_files.hpp"
#include "common/os/packet_socket.hpp"
#include "common/os/shortage.hpp"
#include "common/protocol/wire_error.hpp"
#include "server/device/backends.hpp"
#include "server/device/opencl/trial.hpp"
#include "server/device/output_capture.hpp"
#include "server/shared/journal_stream.hpp"
#include "server/worker/programs/compiler_process.hpp"
#include "server/worker/sandbox/confinement.hpp"
#include "server/worker/sandbox/own_icd.hpp"
#include "server/worker/supervisor_channel.hpp"

namespace clmux::server {
namespace {

using common::descriptor;
using common::result;

constexpr int supervisor_socket = 3;

/// A worker may not connect to the journal, which takes a line's priority from its start.
class priority_prefix final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& line, const std::tm& /*time*/, spdlog::memory_buf_t& text) override {
    constexpr std::array prefixes{"<7>", "<7>", "<6>", "<4>", "<3>", "<2>"};
    text.append(std::string_view{prefixes.at(static_cast<std::size_t>(line.level))});
  }
  [[nodiscard]] std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<priority_prefix>();
  }
};

void start_log() {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("worker"));
  auto lines = std::make_unique<spdlog::pattern_formatter>();
  lines->add_flag<priority_prefix>('*').set_pattern(logs_to_journal() ? "%*worker %P: %v" : "clmux-worker[%P]: %l: %v");
  spdlog::set_formatter(std::move(lines));
  spdlog::cfg::load_env_levels();
}

/// A driver never says that it was denied a file, that a disk is full, or that it has met a limit.
common::error with_cure(common::error failure, const internal::Start& settings, const confinement& plan) {
  if (const result<> room = plan.cache().check_room(); !room) {
    failure.message = fmt::format("{} ({})", room.error().message, failure.message);
    return failure;
  }
  if (const std::string cure = common::cure_for_low_limits(); !cure.empty())
    failure.message += fmt::format(". It may have run short: {} for the daemon", cure);
  if (!settings.confine().off()) {
    failure.message +=
        ". If the driver needs files that workers are denied, add them to `read_paths` or `write_paths` under "
        "`[confinement]` in the daemon's configuration";
  }
  return failure;
}

/// The ICD loader passes over a driver that does not load, and says nothing.
result<> check_drivers_load() {
  std::string faults;
  for (const auto& [file, library] : common::icd_files(common::icd_vendors())) {
    if (library.empty() || ::dlopen(library.c_str(), RTLD_LAZY) != nullptr) continue;
    faults += (faults.empty() ? "" : "; ") + common::explain_load_failure(file, library, ::dlerror());
  }
  if (faults.empty()) return {};
  return common::fail(common::error_code::runtime, "{}", faults);
}

result<> enter(const confinement& plan) {
  return plan.enter().map([](const v1::Confinement& /*achieved*/) {});
}

result<v1::Confinement> confine(const internal::Start& settings, const confinement& plan) {
  if (!settings.trial() || settings.confine().off()) return plan.enter();

  if (const result<> passed =
          run_trial(settings.device(), plan.cache().home, plan.fingerprint(), [&] { return enter(plan); });
      !passed)
    return tl::unexpected{with_cure(passed.error(), settings, plan)};
  auto achieved = plan.enter();
  if (achieved && !achieved->landlock())
    spdlog::warn("workers can open all of their user's files: confining them needs Linux 5.19, with Landlock enabled");
  if (achieved && !achieved->seccomp())
    spdlog::warn("workers can reach the network and their user's processes: confining them needs seccomp filters");
  return achieved;
}

result<std::unique_ptr<worker>> start(const descriptor& supervisor, const internal::Start& settings,
                                      const descriptor& activity, internal::Report& answer) {
  // Compilers search the working directory for includes, and clients must not read the daemon's.
  if (::chdir(settings.scratch_directory().c_str()) != 0)
    return common::fail_system("cannot enter the worker's directory");
  const auto plan = hide_own_icd(settings.scratch_directory()).and_then([&] { return confinement::plan(settings); });
  if (!plan) return common::pass_on(plan);
  auto starter = compiler_traits_of(settings.device()).compilers != 0 ? fork_compiler_starter(settings, *plan)
                                                                      : result<descriptor>{};
  if (!starter) return common::pass_on(starter);
  const auto choice = choose_backend(settings, {plan->cache().home, plan->fingerprint(), [&] { return enter(*plan); }});
  if (!choice) return common::pass_on(choice);
  if (!choice->chosen.why_not_cuda().empty())
    spdlog::warn("running through OpenCL, which is slower than CUDA, as {}",
                 common::printable(choice->chosen.why_not_cuda()));
  const auto confined = confine(settings, *plan);
  if (!confined) return common::pass_on(confined);
  *answer.mutable_ready() = *confined;
  *answer.mutable_backend() = choice->chosen;
  auto record = capture_standard_output().and_then([&] { return common::mapping::open(activity); });
  if (!record) return common::pass_on(record);
  auto device = open_driver(settings, *choice).and_then([&](std::unique_ptr<driver> opened) {
    return worker::start(settings, std::move(opened), std::move(*record), {std::move(*starter), plan->cache()},
                         [&supervisor](const internal::Report& message, std::span<const int> attachments) {
                           return common::send_packet(supervisor, message, common::blocking::yes, attachments);
                         });
  });
  if (!device) return tl::unexpected{with_cure(device.error(), settings, *plan)};
  return device;
}

/// Threads of the driver and of gRPC are still running at the end, so nothing is destroyed.
[[noreturn]] void run() {
  const descriptor supervisor{supervisor_socket};
  internal::Order first;
  auto attachments = common::receive_packet(supervisor, first, common::blocking::yes);
  if (!attachments || ::fcntl(supervisor.get(), F_SETFD, FD_CLOEXEC) != 0) {
    spdlog::error("this program is for clmuxd to start: run clmuxd instead");
    std::_Exit(EXIT_FAILURE);
  }
  internal::Report answer;
  if (first.has_list_devices()) {
    if (const result<> hidden = hide_own_icd(first.list_devices()); !hidden) {
      spdlog::error("{}", hidden.error().message);
      std::_Exit(EXIT_FAILURE);
    }
    v1::DeviceList devices = list_devices();
    if (const result<> loaded = check_drivers_load(); !loaded) {
      common::to_wire(loaded.error(), *answer.mutable_failed());
      report(supervisor, answer);
    }
    *answer.mutable_devices() = std::move(devices);
    report(supervisor, answer);
    std::_Exit(EXIT_SUCCESS);
  }
  const auto device = start(supervisor, first.start(), descriptor{std::move(attachments->at(0))}, answer);
  if (!device) {
    common::to_wire(device.error(), *answer.mutable_failed());
    report(supervisor, answer);
    std::_Exit(EXIT_FAILURE);
  }
  const auto service = worker_service::start(**device);
  report(supervisor, answer);
  serve_supervisor(supervisor, **device, *service);
  constexpr std::chrono::seconds grace{2};
  (*device)->leave(grace);
}

}  // namespace
}  // namespace clmux::server

int main() {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  clmux::server::prepare_driver_environment();
  clmux::server::start_log();
  clmux::server::run();
}
