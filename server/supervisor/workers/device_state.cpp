#include "server/supervisor/workers/device_state.hpp"

#include "common/base/text.hpp"

namespace clmux::supervisor {

std::string device_state::text() const {
  return fmt::format("device {} ({})", plan.start.device().index(), common::printable(plan.start.device().name()));
}

const char* device_state::obstacle_to_sharing() const {
  if (plan.multi_user) return *plan.multi_user ? nullptr : "it is configured so";
  if (plan.start.device().type() != v1::DEVICE_TYPE_CPU) return nullptr;
  if (plan.domains == isolation::shared) return "its kernels are native code in one shared worker";
  if (plan.start.confine().off()) return "its kernels are native code and confinement is off";
  return lacks_landlock ? "its kernels are native code and its workers lack Landlock" : nullptr;
}

void device_state::note_backend(const internal::ChosenBackend& chosen) {
  if (!chosen.why_not_cuda().empty()) lacks_cuda = true;
  if (chosen.backend() == internal::BACKEND_CUDA) lacks_cuda = false;
}

v1::Device device_state::as_listed() const {
  v1::Device device = plan.start.device();
  if (lacks_cuda && !device.in_place()) device.clear_shared_addresses();
  return device;
}

common::result<> device_state::check_open(bool for_returning) const {
  if (drained == drain::no || (drained == drain::newcomers && for_returning)) return {};
  return common::fail(common::error_code::daemon_unavailable,
                      "{} is drained: choose another with CLMUX_DEVICE, or wait until an administrator resumes it",
                      text());
}

common::result<> device_state::check_user(uid_t user) const {
  if (!sole_user || *sole_user == user) return {};
  return common::fail(common::error_code::permission_denied,
                      "{} serves only its first user, since {}: use a daemon of your own (`clmuxctl run`), or have "
                      "`multi_user = true` set in the daemon's `[[device]]` if its users trust each other",
                      text(), obstacle_to_sharing());
}

}  // namespace clmux::supervisor
