#include "clmux/published.hpp"

#include "client/api/buffer_impl.hpp"
#include "client/api/device_impl.hpp"
#include "client/core/commands/binding.hpp"
#include "common/base/text.hpp"
#include "common/protocol/allocation_check.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::detail {
namespace {

std::shared_ptr<link> link_for_name(const context& owner, std::string_view name) {
  if (name.empty() || name.size() > common::max_name_size)
    raise(errc::invalid, "a published buffer's name has {} bytes: give it from 1 to {}", name.size(),
          common::max_name_size);
  return impl_of(owner)->target().attached();
}

/// Bound at once, since the worker keeps the name only for sessions that have the buffer.
std::shared_ptr<buffer_impl> bound_buffer(const std::shared_ptr<link>& through, published_bytes shared,
                                          const property_list& properties) {
  const std::size_t size = shared.memory.bytes().size();
  auto made = make_parent_owned<buffer_impl>(size, buffer_origin{}, properties,
                                             std::make_shared<const published_bytes>(std::move(shared)));
  value_or_throw(bind_buffer(through, *made->data->bytes));
  return made;
}

}  // namespace

published_buffer published_buffer::publish(const context& owner, std::string_view name, const void* contents,
                                           std::size_t size, const property_list& properties) {
  const std::shared_ptr<link> through = link_for_name(owner, name);
  if (contents == nullptr || size == 0)
    raise(errc::invalid, "there is nothing to publish as '{}': give it at least one element", common::printable(name));
  value_or_throw(common::check_allocation(through->device(), size));

  auto file = std::make_shared<const parent_only_file>(
      value_or_throw(common::frozen_segment_holding({static_cast<const char*>(contents), size})));
  common::mapping memory = value_or_throw(common::mapping::open_frozen(file->file));
  return published_buffer{
      bound_buffer(through, {std::string{name}, std::move(file), std::move(memory), true}, properties)};
}

std::optional<published_buffer> published_buffer::open(const context& owner, std::string_view name,
                                                       std::size_t element_size) {
  const std::shared_ptr<link> through = link_for_name(owner, name);
  // This process may just have dropped the last copy.
  catch_up(runtime::get(), through);
  auto file = value_or_throw(through->remote->find_published(std::string{name}));
  if (!file) return std::nullopt;

  common::mapping memory = value_or_throw(common::mapping::open_frozen(file->file));
  if (memory.bytes().size() % element_size != 0) {
    raise(errc::invalid,
          "'{}' has {} bytes, which are not whole elements of {}: open it with the type that was published",
          common::printable(name), memory.bytes().size(), element_size);
  }
  return published_buffer{bound_buffer(through, {std::string{name}, std::move(file), std::move(memory)}, {})};
}

}  // namespace clmux::detail
