#include "clmux/board_lease.hpp"

#include "client/api/device_impl.hpp"
#include "client/api/errors.hpp"
#include "client/core/commands/lease.hpp"

namespace clmux {
namespace detail {

class lease_impl {
 public:
  explicit lease_impl(const std::shared_ptr<link>& through) : m_held{value_or_throw(lease::take(through))} {}

 private:
  std::shared_ptr<lease> m_held;
};

}  // namespace detail

board_lease::board_lease(const queue& user)
    : handle{detail::make_parent_owned<detail::lease_impl>(impl_of(user.get_context())->target().attached())} {}

}  // namespace clmux
