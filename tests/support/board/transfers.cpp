#include <tuple>
#include <type_traits>

#include "tests/support/board/layer.hpp"

namespace clmux::test::board {
namespace {

placement first_use_of(std::vector<cl_mem> buffers) {
  return [buffers = std::move(buffers)](std::vector<std::shared_ptr<storage>>& used) {
    for (cl_mem buffer : buffers) {
      used.push_back(find_storage(buffer));
      const cl_int error = used.back() ? place_for_transfer(*used.back()) : CL_INVALID_MEM_OBJECT;
      if (error != CL_SUCCESS) return error;
    }
    return CL_SUCCESS;
  };
}

template <typename Argument>
void add_if_buffer(std::vector<cl_mem>& buffers, [[maybe_unused]] Argument argument) {
  if constexpr (std::is_same_v<Argument, cl_mem>) buffers.push_back(argument);
}

/// Stands in for any call that ends with a wait list and an event, and whose blocking flag, if any, is third.
template <auto Entry, typename... Arguments>
cl_int transfer(cl_command_queue queue, Arguments... given) {
  std::tuple arguments{given...};
  constexpr std::size_t last = sizeof...(given) - 1;
  auto waits = std::tie(std::get<last - 2>(arguments), std::get<last - 1>(arguments), std::get<last>(arguments));
  request asked{.queue = queue};
  std::tie(asked.wait_count, asked.wait_list, asked.event) = waits;
  if constexpr (std::is_same_v<std::tuple_element_t<1, decltype(arguments)>, cl_bool>) {
    asked.blocking = std::get<1>(arguments) != CL_FALSE;
    std::get<1>(arguments) = CL_FALSE;
  }
  std::vector<cl_mem> buffers;
  (add_if_buffer(buffers, given), ...);
  return enqueue(asked, first_use_of(std::move(buffers)), [&](cl_uint count, const cl_event* list, cl_event* event) {
    waits = std::tuple{count, list, event};
    return std::apply([&](auto... passed) { return (driver().*Entry)(queue, passed...); }, arguments);
  });
}

void* map_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags, size_t offset,
                 size_t size, cl_uint wait_count, const cl_event* wait_list, cl_event* event, cl_int* error) {
  void* mapped = nullptr;
  const auto native = [&](cl_uint count, const cl_event* list, cl_event* own) {
    cl_int code = CL_SUCCESS;
    mapped = driver().clEnqueueMapBuffer(queue, buffer, CL_FALSE, flags, offset, size, count, list, own, &code);
    return code;
  };
  const request asked{queue, wait_count, wait_list, event, blocking != CL_FALSE};
  const cl_int code = enqueue(asked, first_use_of({buffer}), native);
  if (error != nullptr) *error = code;
  return mapped;
}

template <bool IsBarrier>
cl_int mark(cl_command_queue queue, cl_uint wait_count, const cl_event* wait_list, cl_event* event) {
  request asked{queue, wait_count, wait_list, event};
  asked.follows_whole_queue = wait_count == 0;
  asked.is_barrier = IsBarrier;
  return enqueue(asked, {}, [&](cl_uint count, const cl_event* list, cl_event* own) {
    return driver().clEnqueueMarkerWithWaitList(queue, count, list, own);
  });
}

}  // namespace

void install_transfers(cl_icd_dispatch& table) {
  table.clEnqueueReadBuffer = transfer<&cl_icd_dispatch::clEnqueueReadBuffer>;
  table.clEnqueueWriteBuffer = transfer<&cl_icd_dispatch::clEnqueueWriteBuffer>;
  table.clEnqueueCopyBuffer = transfer<&cl_icd_dispatch::clEnqueueCopyBuffer>;
  table.clEnqueueFillBuffer = transfer<&cl_icd_dispatch::clEnqueueFillBuffer>;
  table.clEnqueueReadBufferRect = transfer<&cl_icd_dispatch::clEnqueueReadBufferRect>;
  table.clEnqueueWriteBufferRect = transfer<&cl_icd_dispatch::clEnqueueWriteBufferRect>;
  table.clEnqueueCopyBufferRect = transfer<&cl_icd_dispatch::clEnqueueCopyBufferRect>;
  table.clEnqueueUnmapMemObject = transfer<&cl_icd_dispatch::clEnqueueUnmapMemObject>;
  table.clEnqueueMigrateMemObjects = transfer<&cl_icd_dispatch::clEnqueueMigrateMemObjects>;
  table.clEnqueueMapBuffer = map_buffer;
  table.clEnqueueMarkerWithWaitList = mark<false>;
  table.clEnqueueBarrierWithWaitList = mark<true>;
  table.clEnqueueMarker = [](cl_command_queue queue, cl_event* event) { return mark<false>(queue, 0, nullptr, event); };
  table.clEnqueueBarrier = [](cl_command_queue queue) { return mark<true>(queue, 0, nullptr, nullptr); };
  table.clEnqueueWaitForEvents = [](cl_command_queue queue, cl_uint count, const cl_event* events) {
    return mark<true>(queue, count, events, nullptr);
  };
}

}  // namespace clmux::test::board
