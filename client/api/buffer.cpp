#include "client/api/buffer_impl.hpp"

#include "client/core/commands/binding.hpp"

namespace clmux::detail {
namespace {

/// The last node of a buffer, which gives the program its contents.
struct write_back {
  std::shared_ptr<buffer_data> data;
  final_writer writer;
  std::size_t offset;

  void operator()() const { writer(value_or_throw(data->bytes->host_data()) + offset); }
};

}  // namespace

placement placement_in(const property_list& properties) {
  using property::buffer::buffer_location;
  using property::buffer::mem_channel;
  placement wanted;
  if (properties.has_property<buffer_location>()) wanted.location = properties.get_property<buffer_location>().value;
  if (properties.has_property<mem_channel>()) wanted.channel = properties.get_property<mem_channel>().get_channel();
  return wanted;
}

std::size_t byte_count(std::size_t element_size, const triple& extent) {
  if (std::ranges::find(extent, 0U) != extent.end()) return 0;
  constexpr std::size_t most = std::size_t{1} << 62;
  std::size_t size = element_size;
  for (const std::size_t length : extent) {
    if (__builtin_mul_overflow(size, length, &size) || size > most) {
      raise(errc::memory_allocation, "no memory can hold {} x {} x {} elements of {} bytes: is a size negative?",
            extent[0], extent[1], extent[2], element_size);
    }
  }
  return size;
}

std::vector<byte_range> runs_of(const box& part) {
  if (const auto whole = contiguous_run(part)) return {*whole};
  std::vector<byte_range> runs;
  for (std::size_t plane = part.offset[0]; plane < part.offset[0] + part.size[0]; ++plane) {
    for (std::size_t row = part.offset[1]; row < part.offset[1] + part.size[1]; ++row) {
      const std::size_t first = ((plane * part.extent[1] + row) * part.extent[2] + part.offset[2]) * part.element_size;
      if (runs.empty() || runs.back().end() != first) runs.push_back({first, 0});
      runs.back().size += part.size[2] * part.element_size;
    }
  }
  return runs;
}

std::optional<byte_range> contiguous_run(const box& part) {
  const std::size_t count = part.size[0] * part.size[1] * part.size[2];
  if (count == 0) return byte_range{};
  const auto linear = [&](const triple& at) { return (at[0] * part.extent[1] + at[1]) * part.extent[2] + at[2]; };
  const std::size_t span = linear({part.size[0] - 1, part.size[1] - 1, part.size[2] - 1}) + 1;
  if (span != count) return std::nullopt;
  return byte_range{linear(part.offset) * part.element_size, count * part.element_size};
}

void check_bounds(const box& part, const char* what) {
  for (std::size_t axis = 0; axis < part.extent.size(); ++axis) {
    if (part.offset[axis] <= part.extent[axis] && part.size[axis] <= part.extent[axis] - part.offset[axis]) continue;
    raise(errc::invalid, "{} of {} elements from {} passes the end of a dimension of {}: shorten its range", what,
          part.size[axis], part.offset[axis], part.extent[axis]);
  }
}

buffer_data::buffer_data(const storage::description& wanted, const buffer_origin& origin)
    : bytes{make_parent_owned<storage>(wanted)},
      origin{origin.write_back ? static_cast<std::byte*>(const_cast<void*>(origin.contents)) : nullptr},
      origin_owner{origin.owner} {}

void buffer_data::note_writer(const std::shared_ptr<error_sink>& queue) {
  m_written = true;
  if (const std::lock_guard lock{m_mutex}; !queue || queue == m_last_writer) return;
  // The old values are swapped into these, so that they are destroyed after the mutex is unlocked.
  std::shared_ptr<error_sink> writer = queue;
  std::shared_ptr<error_handler> handler = queue->handler();
  const std::lock_guard lock{m_mutex};
  m_last_writer.swap(writer);
  m_last_handler.swap(handler);
}

void buffer_data::note_graph(const std::shared_ptr<const std::atomic<std::size_t>>& recording_queues) {
  const std::lock_guard lock{m_mutex};
  if (m_graphs.insert(recording_queues).second)
    std::erase_if(m_graphs, [](const auto& graph) { return graph.expired(); });
}

bool buffer_data::is_being_recorded() {
  const std::lock_guard lock{m_mutex};
  return std::ranges::any_of(m_graphs, [](const auto& graph) {
    const auto recording_queues = graph.lock();
    return recording_queues && *recording_queues != 0;
  });
}

void buffer_data::report(const common::error& failure) {
  std::unique_lock lock{m_mutex};
  const std::shared_ptr<error_sink> queue = m_last_writer;
  const std::shared_ptr<error_handler> handler = m_last_handler;
  lock.unlock();
  if (queue && queue->add(failure)) return;
  handler ? handler->call_from_destructor({{failure}}) : print_late_errors({{failure}});
}

buffer_impl::buffer_impl(std::size_t size, buffer_origin origin, const property_list& given,
                         std::shared_ptr<const published_bytes> published)
    : data{std::make_shared<buffer_data>(storage::description{.size = size,
                                                              .wanted = placement_in(given),
                                                              .contents = origin.contents,
                                                              .published = std::move(published)},
                                         origin)},
      range{0, size},
      properties{given},
      m_origin{std::move(origin)} {
  note_write_back();
}

buffer_impl::buffer_impl(std::shared_ptr<buffer_impl> parent, byte_range part)
    : data{parent->data}, range{part}, properties{parent->properties}, m_parent{std::move(parent)} {}

buffer_impl::~buffer_impl() {
  if (range.size == 0 || !data->bytes->has_host_data()) return;
  runtime& process = runtime::get();
  if (!m_parent) data->bytes->abandon();
  // If the buffer is the last owner of the program's memory, nobody can read a write-back or is waiting for one.
  const bool abandoned = m_origin.owner.use_count() == 1;
  const bool has_destination = m_write_back && m_origin.write_back && (m_redirected || !abandoned);
  if (!m_parent) data->is_past_write_back = has_destination;
  bool writes = has_destination && data->has_been_written();
  if (!writes && (!m_origin.blocks || abandoned)) {
    if (data->bytes.use_count() > 1) process.note_garbage();
    return;
  }

  node_request last{.uses = {{data->bytes, range, use_kind::order_as_writer}}, .kind = "a buffer's write-back"};
  if (writes) last.uses.push_back({data->bytes, range, use_kind::read});
  if (const common::result<> reserved = reserve_host_pages(last); !reserved) {
    data->report(consequence_of(reserved.error(), "a buffer was not written back"));
    writes = false;
    last.uses.pop_back();
  }
  const write_back copy{data, std::move(m_origin.write_back), range.offset};
  last.on_behalf_of = runtime::finishing_host_node();
  if (last.on_behalf_of != common::node_id{}) {
    // A host task dropped the buffer's last copy. Waiting here would wait for that same task, so its queue waits
    // instead.
    if (writes) last.work = host_work{[copy, owner = m_origin.owner] { copy(); }};
    process.add(std::move(last));
    return;
  }

  last.work = host_hold{};
  const node_ref hold = process.add(std::move(last));
  wait_for_start(process, *hold);
  if (hold->has_ended()) {
    data->report(consequence_of(*hold->failure, "a buffer was not written back"));
    return;
  }
  try {
    if (writes) copy();
  } catch (const std::exception& failure) {
    data->report({common::error_code::runtime, std::string{"a buffer's write-back threw: "} + failure.what()});
  }
  process.end_hold(*hold);
}

void buffer_impl::set_final_writer(final_writer writer) {
  const std::lock_guard lock{m_mutex};
  m_origin.write_back.swap(writer);
  m_redirected = true;
  note_write_back();
}

void buffer_impl::set_write_back(bool enabled) {
  const std::lock_guard lock{m_mutex};
  m_write_back = enabled;
  note_write_back();
}

void buffer_impl::note_write_back() {
  if (!m_parent) data->will_write_back = m_write_back && m_origin.write_back;
}

const property_list& properties_of(const buffer_impl& buffer) { return buffer.properties; }

namespace {

std::shared_ptr<buffer_impl> make_sub_buffer(const std::shared_ptr<buffer_impl>& parent, const box& part) {
  if (parent->is_sub_buffer())
    raise(errc::invalid, "a sub-buffer cannot be made from another sub-buffer: make it from the original buffer");
  check_bounds(part, "a sub-buffer");
  const std::optional<byte_range> run = contiguous_run(part);
  if (!run)
    raise(errc::invalid, "a sub-buffer must be contiguous: take whole rows, or pass the whole buffer and its box");
  return make_parent_owned<buffer_impl>(parent, *run);
}

}  // namespace

buffer_base::buffer_base(std::size_t element_size, const triple& extent, buffer_origin origin,
                         const property_list& properties)
    : handle_with_properties{
          make_parent_owned<buffer_impl>(byte_count(element_size, extent), std::move(origin), properties)} {}

buffer_base::buffer_base(const buffer_base& parent, const box& part)
    : handle_with_properties{make_sub_buffer(impl_of(parent), part)} {}

void buffer_base::set_write_back(bool enabled) { impl().set_write_back(enabled); }
void buffer_base::set_final_writer(final_writer writer) { impl().set_final_writer(std::move(writer)); }
bool buffer_base::is_sub_buffer() const { return impl().is_sub_buffer(); }
std::size_t buffer_base::byte_size() const noexcept { return impl().range.size; }

void buffer_base::require_shape(std::size_t element_size, const triple& extent) const {
  if (const std::size_t size = byte_count(element_size, extent); size != byte_size()) {
    raise(errc::invalid, "a buffer of {} bytes cannot be reinterpreted as {}: give a range of the same size",
          byte_size(), size);
  }
}

}  // namespace clmux::detail
