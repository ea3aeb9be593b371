#include <bit>
#include <map>
#include <mutex>

#include "client/api/buffer_impl.hpp"
#include "client/api/usm_registry.hpp"
#include "client/core/commands/binding.hpp"
#include "client/core/memory/fork_copy.hpp"
#include "common/base/text.hpp"

namespace clmux {
namespace detail {
namespace {

struct usm_allocation : usm_pointer {
  usm_allocation(usm_pointer start, std::byte* data)
      : usm_pointer{std::move(start)}, for_children{{data, kind == usm::alloc::device ? 0 : allocation->size()}} {}

  copied_to_children for_children;
};

struct registry {
  std::mutex mutex;
  std::map<std::uintptr_t, usm_allocation> by_address;
};

/// Never destroyed: containers in statics outlive any destructor of ours.
registry& allocations() {
  static auto& instance = *new registry;
  return instance;
}

std::optional<usm_pointer> find_own(const void* pointer, const context& owner) {
  enter();
  const std::optional<usm_pointer> found = find_usm(pointer);
  return found && found->owner == &impl_of(owner)->target() ? found : std::nullopt;
}

}  // namespace

std::optional<usm_pointer> find_usm(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  const std::lock_guard lock{allocations().mutex};
  const auto after = allocations().by_address.upper_bound(address);
  if (after == allocations().by_address.begin()) return std::nullopt;
  const auto& [start, found] = *std::prev(after);
  if (address - start >= found.allocation->size()) return std::nullopt;
  return usm_pointer{found.allocation, address - start, found.kind, found.owner};
}

void* allocate_usm(std::size_t alignment, std::size_t element_size, std::size_t count, const context& owner,
                   usm::alloc kind, const property_list& properties) {
  const device_impl& target = impl_of(owner)->target();
  const std::shared_ptr<link> through = target.attached();
  if (kind == usm::alloc::unknown)
    raise(errc::invalid, "usm::alloc::unknown cannot be allocated: choose device, host or shared");
  if (kind != usm::alloc::device && !through->device().in_place()) {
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
  auto made = make_parent_owned<storage>(storage::description{size, alignment, storage::ordering::by_user, wanted});
  const common::result<std::byte*> data =
      made->check_size(through->device())
          .and_then([&] { return made->awaits_place(*through) ? common::buffer_id{} : bind_buffer(through, *made); })
          .and_then([&](common::buffer_id /*id*/) { return made->host_data(); });
  if (!data) {
    // A null pointer could not say that another location has room.
    const bool located = wanted.location && through->device().has_locations();
    if (data.error().code == common::error_code::memory_allocation && !located) return nullptr;
    throw to_exception(data.error());
  }
  const std::lock_guard lock{allocations().mutex};
  allocations().by_address.try_emplace(reinterpret_cast<std::uintptr_t>(*data),
                                       usm_pointer{std::move(made), 0, kind, &target}, *data);
  return *data;
}

}  // namespace detail

void free(void* pointer, const context& /*owner*/) {
  // Containers that a forked child has inherited call this from their destructors.
  if (pointer == nullptr || detail::is_cut_off()) return;
  std::unique_lock lock{detail::allocations().mutex};
  const auto entry = detail::allocations().by_address.extract(reinterpret_cast<std::uintptr_t>(pointer));
  lock.unlock();
  if (!entry) detail::raise(errc::invalid, "free was given a pointer that is not the start of a live USM allocation");
  entry.mapped().allocation->abandon();
  if (entry.mapped().allocation.use_count() > 1) detail::runtime::get().note_garbage();
}

void free(void* pointer, const queue& owner) {
  if (pointer != nullptr && !detail::is_cut_off()) free(pointer, owner.get_context());
}

usm::alloc get_pointer_type(const void* pointer, const context& owner) {
  const auto found = detail::find_own(pointer, owner);
  return found ? found->kind : usm::alloc::unknown;
}

device get_pointer_device(const void* pointer, const context& owner) {
  if (!detail::find_own(pointer, owner))
    detail::raise(errc::invalid, "the pointer is not into a USM allocation of this context");
  return impl_of(owner)->device;
}

}  // namespace clmux
