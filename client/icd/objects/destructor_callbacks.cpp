#include "client/icd/objects/destructor_callbacks.hpp"

#include "client/core/graph/runtime.hpp"

namespace clmux::icd {

void callbacks_expected::call(std::function<void()> callback) {
  detail::runtime::get().mutex().run_unlocked([callback = std::move(callback)] { call_in_order(callback); });
}

void callbacks_expected::call_in_order(const std::function<void()>& callback) {
  // Guarded by the graph's mutex.
  static auto& latest = *new detail::node_ref;
  {
    const detail::runtime::transaction adding;
    if (!m_is_expected || (latest && !latest->has_ended())) {
      detail::node_request request{.work = detail::host_work{callback}, .kind = "a destructor callback"};
      request.dependencies.add(std::exchange(latest, request.state), false);
      return adding.graph().add(std::move(request));
    }
  }
  callback();
}

}  // namespace clmux::icd
