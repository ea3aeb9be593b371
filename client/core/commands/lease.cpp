#include "client/core/commands/lease.hpp"

#include "client/core/graph/runtime.hpp"

namespace clmux::detail {

common::result<std::shared_ptr<lease>> lease::take(const std::shared_ptr<link>& through) {
  return through->remote->lease().map([&] { return make_parent_owned<lease>(through); });
}

lease::lease(std::shared_ptr<link> through) : m_link{std::move(through)} {
  const runtime::transaction counting;
  ++m_link->leases;
  m_after = counting.graph().last_id();
}

/// Kernels that have been submitted may not have been sent yet, and still need the lease.
lease::~lease() {
  const auto give_up = [through = m_link] {
    v1::Entry entry;
    entry.set_end_lease(true);
    through->send(entry);
  };
  {
    const runtime::transaction ending;
    --m_link->leases;
    dependency_list unfinished;
    for (const auto& [id, each] : ending.graph().nodes()) {
      if (link_for(each) == m_link.get()) unfinished.add(each.state, false);
    }
    if (!unfinished.empty()) {
      ending.graph().add({.work = host_work{give_up}, .dependencies = std::move(unfinished)});
      return;
    }
  }
  give_up();
}

}  // namespace clmux::detail
