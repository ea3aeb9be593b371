#include "clmux/board_lease.hpp"

#include "client/api/device_impl.hpp"
#include "client/api/errors.hpp"

namespace clmux {
namespace detail {

class lease_impl {
 public:
  explicit lease_impl(std::shared_ptr<link> through) : m_link{std::move(through)} {
    value_or_throw(m_link->remote->lease());
    const runtime::transaction counting;
    ++m_link->leases;
  }
  lease_impl(const lease_impl&) = delete;
  lease_impl& operator=(const lease_impl&) = delete;

  /// Kernels that have been submitted may not have been sent yet, and still need the lease.
  ~lease_impl() {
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

 private:
  std::shared_ptr<link> m_link;
};

}  // namespace detail

board_lease::board_lease(const queue& user)
    : handle{detail::make_parent_owned<detail::lease_impl>(impl_of(user.get_context())->target().attached())} {}

}  // namespace clmux
