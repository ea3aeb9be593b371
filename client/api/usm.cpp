#include <bit>

#include "client/api/buffer_impl.hpp"
#include "client/api/usm_registry.hpp"
#include "common/base/text.hpp"

namespace clmux {
namespace detail {
namespace {

/// Never destroyed: containers in statics outlive any destructor of ours.
allocation_map<usm_traits>& allocations() {
  static auto& instance = *new allocation_map<usm_traits>;
  return instance;
}

std::optional<usm_pointer> find_own(const void* pointer, const context& owner) {
  enter();
  const std::optional<usm_pointer> found = find_usm(pointer);
  return found && found->traits.owner == &impl_of(owner)->target() ? found : std::nullopt;
}

}  // namespace

std::optional<usm_pointer> find_usm(const void* pointer) { return allocations().find(pointer); }

std::optional<usm_pointer> find_usm_argument(const void* pointer, const v1::Device& device) {
  return device.shared_addresses() ? allocations().find_up_to_end(pointer) : find_usm(pointer);
}

void* allocate_usm(std::size_t alignment, std::size_t element_size, std::size_t count, const context& owner,
                   usm::alloc kind, const property_list& properties) {
  const device_impl& target = impl_of(owner)->target();
  const std::shared_ptr<link> through = target.attached();
  if (kind == usm::alloc::unknown)
    raise(errc::invalid, "usm::alloc::unknown cannot be allocated: choose device, host or shared");
  if (kind != usm::alloc::device && !through->device().in_place() && !through->device().shared_addresses()) {
    raise(errc::feature_not_supported,
          "'{}' does not share the host's memory, so it has no host or shared USM: use malloc_device and memcpy, or a "
          "buffer",
          common::printable(target.info.name()));
  }
  std::size_t size = 0;
  if (count == 0 || __builtin_mul_overflow(element_size, count, &size) || !std::has_single_bit(alignment) ||
      alignment > page_size)
    return nullptr;

  const placement wanted = kind == usm::alloc::device ? placement_in(properties) : placement{};
  const auto made = target.reachable.allocate(
      through, size, alignment, kind == usm::alloc::device ? users::device : users::host_and_device, wanted);
  if (!made) {
    // If the program chose a location, throw: unlike a null pointer, the error can say that another location has room.
    const bool located = wanted.location && through->device().has_locations();
    if (made.error().code == common::error_code::memory_allocation && !located) return nullptr;
    throw to_exception(made.error());
  }
  allocations().add(*made, {kind, &target}, kind != usm::alloc::device);
  return (*made)->known_host_data();
}

}  // namespace detail

void free(void* pointer, const context& /*owner*/) {
  // Containers that a forked child has inherited call this from their destructors.
  if (pointer == nullptr || detail::is_cut_off()) return;
  const std::optional<detail::usm_pointer> found = detail::allocations().take(pointer);
  if (!found) detail::raise(errc::invalid, "free was given a pointer that is not the start of a live USM allocation");
  found->traits.owner->reachable.forget(*found->allocation);
  found->allocation->abandon();
  if (found->allocation.use_count() > 1) detail::runtime::get().note_garbage();
}

void free(void* pointer, const queue& owner) {
  if (pointer != nullptr && !detail::is_cut_off()) free(pointer, owner.get_context());
}

usm::alloc get_pointer_type(const void* pointer, const context& owner) {
  const auto found = detail::find_own(pointer, owner);
  return found ? found->traits.kind : usm::alloc::unknown;
}

device get_pointer_device(const void* pointer, const context& owner) {
  if (!detail::find_own(pointer, owner))
    detail::raise(errc::invalid, "the pointer is not into a USM allocation of this context");
  return impl_of(owner)->device;
}

}  // namespace clmux
