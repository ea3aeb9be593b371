#include "client/core/commands/binding.hpp"

#include "client/core/graph/waiting.hpp"

namespace clmux::detail {
namespace {

void release_kept_memory() {
  runtime::get().trim(common::clock::time_point::max());
  trim_host_memory(common::clock::time_point::max());
}

}  // namespace

common::result<common::buffer_id> bind_buffer(const std::shared_ptr<link>& through, storage& data,
                                              const placement& wanted, const v1::ParameterRef* first_use) {
  using common::error_code;
  auto bound = data.bind(through, wanted, first_use);
  if (bound || bound.error().code == error_code::device_lost || !data.check_size(through->device())) return bound;
  const auto lacks_room = [&] {
    return !bound &&
           (bound.error().code == error_code::limit_exceeded || bound.error().code == error_code::memory_allocation);
  };
  do {
    if (lacks_room()) release_kept_memory();
    // The worker may not yet have read the releases that would make room for the buffer, or free its name.
    catch_up(runtime::get(), through);
    bound = data.bind(through, wanted, first_use);
  } while (lacks_room() && wait_for_garbage(runtime::get()));
  return bound;
}

common::result<> reserve_host_pages(const node_request& request) {
  if (link_for(request) != nullptr) return {};
  for (const use& used : request.uses) {
    if ((!needs_contents(used.kind) && !changes_contents(used.kind)) || used.data->reserve(used.range)) continue;
    release_kept_memory();
    if (auto reserved = used.data->reserve(used.range); !reserved) return reserved;
  }
  return {};
}

}  // namespace clmux::detail
