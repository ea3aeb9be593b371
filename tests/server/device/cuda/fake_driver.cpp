#include "tests/server/device/cuda/fake_driver.hpp"

#include <fmt/format.h>

namespace clmux::server::cuda::test {
namespace {

fake_driver* fake = nullptr;

std::uintptr_t number_of(const void* handle) { return reinterpret_cast<std::uintptr_t>(handle); }

// NOLINTBEGIN(performance-no-int-to-ptr): a handle is only a number.
template <typename Handle, typename... Rest>
status make_handle(Handle* made, Rest... /*ignored*/) {
  *made = reinterpret_cast<Handle>(++fake->last_handle);
  return status::success;
}

status add_kernel_node(node_handle* made, graph_handle /*graph*/, const node_handle* /*after*/, std::size_t count,
                       const kernel_call* call) {
  fake->node_values.push_back(*static_cast<const int*>(call->parameters[0]));
  *made = reinterpret_cast<node_handle>(fake->node_values.size());
  fake->noted.push_back(fmt::format("node after {}", count));
  return status::success;
}
// NOLINTEND(performance-no-int-to-ptr)

template <typename... Args>
status note(stream_handle stream, fmt::format_string<Args...> format, Args&&... args) {
  fake->noted.push_back(
      fmt::format("stream {}: {}", number_of(stream), fmt::format(format, std::forward<Args>(args)...)));
  return status::success;
}

template <typename Value>
status give(Value* into, std::type_identity_t<Value> value) {
  *into = value;
  return status::success;
}

void add_memory_calls(api& made) {
  made.memory_granularity = [](std::size_t* size, auto...) { return give(size, fake_driver::granularity); };
  made.address_reserve = [](address* start, auto, auto, address wanted, auto) {
    const bool is_own = !fake->own_room.empty();
    if (is_own) wanted = fake->own_room.extract(fake->own_room.begin()).value();
    while (!fake->reserved.emplace(wanted, is_own).second) wanted += fake_driver::granularity;
    return give(start, wanted);
  };
  made.address_free = [](address start, auto) {
    if (fake->reserved.extract(start).mapped()) fake->own_room.insert(start);
    return status::success;
  };
  made.memory_create = [](allocation_handle* handle, std::size_t size, auto...) {
    if (size > fake->free_memory) return status::out_of_memory;
    fake->free_memory -= size;
    fake->allocations[*handle = allocation_handle{++fake->last_handle}] = size;
    return status::success;
  };
  made.memory_release = [](allocation_handle handle) {
    fake->free_memory += fake->allocations.extract(handle).mapped();
    return status::success;
  };
  made.memory_map = [](address start, std::size_t size, auto...) { return give(&fake->mapped[start], size); };
  made.memory_set = [](auto...) { return status::success; };
  made.memory_allow = [](auto...) { return status::success; };
  made.memory_unmap = [](address start, std::size_t size) {
    EXPECT_EQ(fake->mapped.extract(start).mapped(), size);
    return status::success;
  };
}

void add_program_calls(api& made) {
  made.link_create = [](unsigned count, jit_option* names, void** values, link_handle* link) {
    fake->jit_options.clear();
    for (unsigned index = 0; index < count; ++index) fake->jit_options[names[index]] = number_of(values[index]);
    return make_handle(link);
  };
  made.link_add = [](auto...) {
    fake->noted.emplace_back("assemble");
    return fake->assembles ? status::success : status::invalid_value;
  };
  made.link_complete = [](link_handle, void** image, std::size_t* size) {
    *image = fake;
    return give(size, 1);
  };
  made.link_destroy = [](auto) { return status::success; };
  made.module_load = [](module_handle* loaded, const void*) {
    fake->noted.emplace_back("load");
    return make_handle(loaded);
  };
  made.module_unload = [](auto) { return status::success; };
  made.module_function = make_handle;
  made.function_attribute_get = [](int* value, function_attribute name, auto) {
    return give(value, name == function_attribute::max_threads ? 1024 : 0);
  };
  made.function_attribute_set = [](auto...) { return status::success; };
}

void add_stream_calls(api& made) {
  made.event_create = make_handle;
  made.event_record = [](event_handle event, stream_handle stream) {
    return note(stream, "record {}", number_of(event));
  };
  made.event_elapsed = [](float* milliseconds, auto...) { return give(milliseconds, 1e-6F * 64); };
  made.stream_wait = [](stream_handle stream, event_handle event, unsigned) {
    return note(stream, "await {}", number_of(event));
  };
  made.stream_write = [](stream_handle stream, address, std::uint32_t value, unsigned) {
    return note(stream, "flag {}", value);
  };
  made.stream_create = make_handle;
  made.stream_synchronize = [](auto) { return status::success; };
  made.stream_set = [](stream_handle stream, int, const stream_priority* wanted) {
    return note(stream, "priority {}", wanted->value);
  };
  made.stream_query = [](auto) { return fake->stream_state; };
  made.launch = [](function_handle, unsigned x, unsigned y, unsigned z, unsigned, unsigned, unsigned, unsigned,
                   stream_handle stream, void** parameters, void**) {
    if (fake->next_launch != status::success) return std::exchange(fake->next_launch, status::success);
    return note(stream, "launch {} on {} groups", *static_cast<const int*>(parameters[0]), x * y * z);
  };

  made.graph_create = [](graph_handle* graph, unsigned) {
    fake->node_values.clear();
    return make_handle(graph);
  };
  made.graph_add_kernel = add_kernel_node;
  made.graph_instantiate = make_handle;
  made.graph_destroy = [](auto) { return status::success; };
  made.executable_destroy = [](auto) { return status::success; };
  made.executable_set_kernel = [](executable_handle, node_handle node, const kernel_call* call) {
    return give(&fake->node_values.at(number_of(node) - 1), *static_cast<const int*>(call->parameters[0]));
  };
  made.executable_launch = [](executable_handle, stream_handle stream) {
    return note(stream, "graph {}", fmt::join(fake->node_values, " "));
  };
}

context open_fake(fake_driver* driver) {
  fake = driver;
  return context::open(fake_driver::calls(), fake_driver::uuid).value();
}

}  // namespace

api fake_driver::calls() {
  api made{};
  made.init = [](unsigned) { return status::success; };
  made.error_name = [](status, const char** name) { return give(name, "A_FAKE_ERROR"); };
  made.device_count = [](int* count) { return give(count, 3); };
  made.device_get = [](int* found, int ordinal) { return give(found, ordinal); };
  made.device_uuid = [](std::array<unsigned char, 16>* found, int ordinal) {
    found->fill(static_cast<unsigned char>(ordinal));
    return status::success;
  };
  made.device_attribute_get = [](int* value, device_attribute name, int) {
    return give(value, name == device_attribute::max_grid_x ? 1000 : 7);
  };
  made.context_retain = make_handle;
  made.context_set = [](auto) { return status::success; };
  made.priority_range = [](int* lowest, int* highest) {
    *lowest = 0;
    return give(highest, -4);
  };
  add_memory_calls(made);
  add_program_calls(made);
  add_stream_calls(made);
  return made;
}

fake_driver::fake_driver() : device{open_fake(this)}, setup{call_setup::create(device).value()} {
  take_calls();
  last_handle = 100;
}

}  // namespace clmux::server::cuda::test
