#include "client/api/buffer_impl.hpp"
#include "client/api/command_group.hpp"
#include "client/core/commands/binding.hpp"
#include "client/core/memory/fork_copy.hpp"

namespace clmux::detail {
namespace {

/// Keeps later commands away from a host accessor's bytes.
struct host_access {
  std::shared_ptr<buffer_impl> buffer;
  node_ref hold;
  std::span<std::byte> bytes;
  copied_to_children for_children{bytes};

  ~host_access() { runtime::get().end_hold(*hold); }
};

std::shared_ptr<accessor_impl> describe_access(const buffer_impl& source, access_mode mode, const box& part,
                                               const property_list& properties) {
  enter();
  check_bounds(part, "an accessor");
  if (mode == access_mode::read && properties.has_property<property::no_init>()) {
    raise(errc::invalid, "no_init would discard what a read-only accessor is for: drop it, or use write_only");
  }
  if (mode != access_mode::read && source.data->bytes->is_published())
    raise(errc::invalid, "a published buffer cannot be written: use read_only, or copy it to another buffer");
  std::byte* root = value_or_throw(source.data->bytes->host_data());
  return std::allocate_shared<accessor_impl>(
      common::pooled<accessor_impl>{},
      accessor_impl{source.data, source.range, part, mode, properties, root + source.range.offset});
}

std::shared_ptr<accessor_impl> for_command(const buffer_impl& source, command_group* group, access_mode mode,
                                           const box& part, const property_list& properties) {
  if (group != nullptr) {
    value_or_throw(source.data->bytes->check_size(group->device()));
    source.data->bytes->use_spare(group->through());
  }
  auto made = describe_access(source, mode, part, properties);
  made->is_placeholder = group == nullptr;
  if (group != nullptr) group->require(made);
  return made;
}

std::shared_ptr<accessor_impl> for_host(const std::shared_ptr<buffer_impl>& source, access_mode mode, const box& part,
                                        const property_list& properties) {
  auto made = describe_access(*source, mode, part, properties);
  if (source->data->is_being_recorded())
    raise(errc::invalid,
          "a graph that uses the buffer is still recording: call end_recording before making a host accessor");
  node_request request{.work = host_hold{}};
  made->add_uses(request);
  value_or_throw(reserve_host_pages(request));
  runtime& process = runtime::get();
  const node_ref hold = process.add(std::move(request));
  wait_for_start(process, *hold);
  if (hold->has_ended()) throw to_exception(consequence_of(*hold->failure, "the buffer cannot be read"));
  const bool is_inherited = source->data->bytes->is_published();
  made->hold = make_parent_owned<host_access>(source, hold, std::span{made->host, is_inherited ? 0 : made->cover.size});
  if (mode != access_mode::read) made->data->note_writer(nullptr);
  return made;
}

}  // namespace

void accessor_impl::add_uses(node_request& request) const {
  if (cover.size == 0) return add_order(request);
  const auto add = [&](std::size_t first, std::size_t end, use_kind kind) {
    if (first != end) request.uses.push_back({data->bytes, {cover.offset + first, end - first}, kind});
  };
  if (mode == access_mode::read) return add(0, cover.size, use_kind::read);
  std::size_t done = 0;
  if (properties.has_property<property::no_init>()) {
    for (const byte_range& discarded : runs_of(part)) {
      add(done, discarded.offset, use_kind::modify);
      add(discarded.offset, discarded.end(), use_kind::overwrite);
      done = discarded.end();
    }
  }
  add(done, cover.size, use_kind::modify);
}

void accessor_impl::add_order(node_request& request) const {
  const use_kind kind = mode == access_mode::read ? use_kind::order_as_reader : use_kind::order_as_writer;
  // Commands that use an empty buffer are still ordered: each is recorded as using one byte, which does not exist.
  if (data->bytes->size() == 0) request.uses.push_back({data->bytes, {0, 1}, kind});
  if (cover.size != 0) request.uses.push_back({data->bytes, cover, kind});
}

const property_list& properties_of(const accessor_impl& accessor) { return accessor.properties; }

accessor_base::accessor_base() : handle_with_properties{std::make_shared<accessor_impl>()} {}

accessor_base::accessor_base(const buffer_base& source, handler* group, access_mode mode, const box& part,
                             const property_list& properties)
    : handle_with_properties{
          for_command(*impl_of(source), group != nullptr ? group->m_group : nullptr, mode, part, properties)} {}

accessor_base::accessor_base(const buffer_base& source, on_host, access_mode mode, const box& part,
                             const property_list& properties)
    : handle_with_properties{for_host(impl_of(source), mode, part, properties)} {}

void* accessor_base::host_data() const { return impl().host; }
bool accessor_base::is_placeholder() const { return impl().is_placeholder; }

}  // namespace clmux::detail
