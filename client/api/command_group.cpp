#include "client/api/command_group.hpp"

#include <algorithm>
#include <limits>

#include "client/api/event_impl.hpp"
#include "client/api/executable_impl.hpp"
#include "client/api/kernel_impl.hpp"
#include "client/core/commands/binding.hpp"
#include "client/core/commands/launches.hpp"
#include "client/core/graph/graph_reports.hpp"
#include "common/base/text.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/launch_check.hpp"

namespace clmux {
namespace detail {
namespace {

/// Far past what any driver takes.
constexpr int max_arguments = 1024;

}  // namespace

void set_ranges(wire::launch& launch, const v1::KernelSignature& signature, int dimensions, const triple& global,
                const triple* local, const triple& offset) {
  // SYCL's last dimension is OpenCL's first.
  const auto reversed = [&](const triple& sizes) { return wire::sizes(sizes.rbegin(), sizes.rbegin() + dimensions); };
  launch.global = reversed(global);
  launch.local = local != nullptr ? reversed(*local) : wire::sizes{};
  launch.offset = offset != triple{} ? reversed(offset) : wire::sizes{};
  choose_work_group(launch, signature);
}

void command_group::depend_on(const std::shared_ptr<event_impl>& earlier) {
  if (earlier->recorded) m_recorded_events.push_back(*earlier->recorded);
  m_follows_running_command |= earlier->id != common::node_id{};
  m_request.dependencies.add(earlier, true);
}

void command_group::require(const std::shared_ptr<const accessor_impl>& accessor) {
  if (!accessor->data || is_required(accessor)) return;
  if (accessor->cover.offset % device().base_alignment() != 0) {
    raise(errc::invalid,
          "a sub-buffer starts {} bytes into its buffer, and '{}' needs a multiple of {}: move it, or pass the whole "
          "buffer, and the offset as a value",
          accessor->cover.offset, common::printable(device().name()), device().base_alignment());
  }
  m_accessors.push_back(accessor);
}

bool command_group::is_required(const std::shared_ptr<const accessor_impl>& accessor) const {
  return std::find(m_accessors.begin(), m_accessors.end(), accessor) != m_accessors.end();
}

void command_group::set_name(std::string_view name) {
  if (name.size() > common::max_name_size)
    raise(errc::invalid, "a command's name has {} bytes: shorten it to {}", name.size(), common::max_name_size);
  m_request.name = name;
}

void command_group::set_argument(int index, memory_source memory, wire::argument plain, std::string_view bytes) {
  if (index < 0 || index >= max_arguments)
    raise(errc::kernel_argument, "there is no argument {}: they count from 0", index);
  const auto position = static_cast<std::size_t>(index);
  if (m_arguments.empty()) {
    constexpr std::size_t usual_count = 8;
    m_arguments.reserve(usual_count);
    m_launch.arguments.reserve(usual_count);
    m_launch.data.reserve(usual_count * sizeof(double));
  }
  if (position >= m_arguments.size()) {
    m_arguments.resize(position + 1);
    m_launch.arguments.resize(position + 1);
  }
  m_arguments[position] = {std::move(memory), true};
  m_launch.set(position, plain, bytes);
}

void command_group::set_launch(const kernel& code, int dimensions, const triple& global, const triple* local,
                               const triple& offset) {
  set_action(code);
  set_ranges(m_launch, impl_of(code)->signature(), dimensions, global, local, offset);
}

void command_group::set_dynamic_argument(int index, const std::shared_ptr<parameter_impl>& value) {
  set_value(index, value->get());
  m_arguments[static_cast<std::size_t>(index)].dynamic = value;
}

void command_group::set_host_task(std::function<void()> task) { set_action(host_work{std::move(task)}); }

void command_group::set_action(action chosen) {
  if (!std::holds_alternative<std::monostate>(m_action))
    raise(errc::invalid, "a command group holds one command: submit the second separately");
  m_action = std::move(chosen);
}

command_group::nodes command_group::finish(const std::shared_ptr<error_sink>& queue, bool profiled) {
  if (!m_recorded_events.empty())
    raise(errc::invalid, "the command depends on one that was recorded, and not run: depend on the graph's replay");
  if (std::ranges::any_of(m_arguments, [](const argument_source& source) { return source.dynamic != nullptr; }))
    raise(errc::invalid, "a dynamic_parameter is for a graph's nodes: use command_graph::add, or pass its value");
  finish_action(queue, profiled);

  if (std::holds_alternative<no_work>(m_request.work) &&
      !std::holds_alternative<std::shared_ptr<executable_impl>>(m_action))
    m_request.work.emplace<device_work>(marker_on(m_link)).profiled = profiled;
  nodes made{std::move(m_request), std::move(m_sequel)};
  if (const auto* graph = std::get_if<std::shared_ptr<executable_impl>>(&m_action))
    (*graph)->replay(*m_target, m_link, profiled, made);
  return made;
}

void command_group::mark_for_profile(node_request& first, std::optional<node_request>& sequel) const {
  if (const auto* fill = std::get_if<fill_action>(&m_action))
    mark_as_whole(first, sequel ? *sequel : first, v1::COMMAND_KIND_FILL, fill->to.size());
  const auto* copy = std::get_if<copy_action>(&m_action);
  if (copy == nullptr) return;
  const v1::CommandKind across = copy->to.data ? v1::COMMAND_KIND_WRITE : v1::COMMAND_KIND_READ;
  mark_as_whole(first, sequel ? *sequel : first, !copy->from.data == !copy->to.data ? v1::COMMAND_KIND_COPY : across,
                copy->from.size());
}

void command_group::finish_action(const std::shared_ptr<error_sink>& queue, bool profiled) {
  for (const auto& accessor : m_accessors) {
    if (accessor->mode == access_mode::read || !accessor->data->is_past_write_back) continue;
    raise(errc::invalid,
          "the command writes to a buffer that has been destroyed, so nothing would be written back: declare the "
          "buffer outside the command group");
  }
  bool uses_accessors = false;
  if (const kernel* code = std::get_if<kernel>(&m_action)) {
    uses_accessors = finish_launch(*code);
  } else if (auto* task = std::get_if<host_work>(&m_action)) {
    m_request.work = std::move(*task);
    m_request.kind = host_task_kind.data();
    uses_accessors = true;
  } else if (auto* copy = std::get_if<copy_action>(&m_action)) {
    finish_copy(*copy, profiled);
  } else if (auto* fill = std::get_if<fill_action>(&m_action)) {
    finish_fill(*fill, profiled);
  }
  for (const auto& accessor : m_accessors) {
    const placement wanted = placement_in(accessor->properties);
    if (wanted.location || wanted.channel) value_or_throw(accessor->data->bytes->place_on(*m_link, wanted));
  }
  for (const auto& accessor : m_accessors) {
    uses_accessors ? accessor->add_uses(m_request) : accessor->add_order(m_request);
    if (accessor->mode != access_mode::read) accessor->data->note_writer(queue);
  }
  if (auto* work = std::get_if<device_work>(&m_request.work)) work->profiled = profiled;
  m_request.group = queue.get();
}

bool command_group::finish_launch(const kernel& code) {
  const kernel_impl& chosen = *impl_of(code);
  const v1::KernelSignature& signature = chosen.signature();
  if (&impl_of(chosen.bundle->owner)->target() != m_target) {
    raise(errc::kernel_not_supported, "kernel '{}' was built for another device: build it with this queue's context",
          common::printable(signature.name()));
  }

  common::pooled_vector<memory_argument> memory;
  memory.reserve(m_arguments.size());
  for (std::size_t position = 0; position < m_arguments.size(); ++position) {
    const argument_source& source = m_arguments[position];
    const auto index = static_cast<int>(position);
    const auto subject = [&] { return common::parameter_text(signature, index); };
    if (!source.is_set)
      raise(errc::kernel_argument, "{} was not set, though a later one was: set every argument", subject());
    byte_range range;
    if (const auto* accessor = std::get_if<std::shared_ptr<const accessor_impl>>(&source.memory)) {
      if (!is_required(*accessor))
        raise(errc::kernel_argument, "{} is an accessor from outside this command group: call require with it",
              subject());
      if ((*accessor)->data->bytes->is_published() && index < signature.parameters_size() &&
          signature.parameters(index).writable())
        raise(errc::kernel_argument, "{} could change a published buffer: declare it `global const`", subject());
      if ((*accessor)->cover.size != 0) {
        range = (*accessor)->cover;
        memory.push_back({position, (*accessor)->data->bytes.get(), placement_in((*accessor)->properties)});
      }
    } else if (const auto* pointer = std::get_if<const void*>(&source.memory)) {
      const std::optional<usm_pointer> found = find_usm_argument(*pointer, device());
      if (!found || found->traits.owner != m_target) {
        raise(errc::kernel_argument, "{} does not point into USM of this device: use malloc_device, or a buffer",
              subject());
      }
      range = {found->offset, found->allocation->size() - found->offset};
      memory.push_back({position, found->allocation.get()});
      m_request.uses.push_back({found->allocation,
                                {0, found->allocation->size()},
                                use_kind::modify,
                                index < signature.parameters_size() && is_only_read(signature.parameters(index))});
    }
    if (range.end() != 0)
      m_launch.set(position, {.kind = wire::argument_kind::buffer, .offset = range.offset, .size = range.size});
  }
  m_launch.kernel = chosen.index;
  value_or_throw(common::check_launch(m_launch, signature, device()));
  if (m_launch.is_empty()) {
    m_request.uses.clear();
    return false;
  }

  // An accessor's location outranks what the kernel would choose for another accessor to the same buffer.
  for (const auto& accessor : m_accessors) {
    const placement wanted = placement_in(accessor->properties);
    if (wanted.location && accessor->cover.size != 0)
      value_or_throw(bind_buffer(m_link, *accessor->data->bytes, wanted));
  }
  auto& work = m_request.work.emplace<device_work>(device_work{m_link, std::move(m_launch)});
  if (!m_is_recorded) value_or_throw(m_target->reachable.prepare(m_request));
  value_or_throw(bind_launch(work, chosen.bundle->code, memory));
  // Accessors that were passed to `require`, but not to the kernel.
  for (const auto& accessor : m_accessors) {
    if (accessor->cover.size != 0) value_or_throw(bind_buffer(m_link, *accessor->data->bytes));
  }
  if (signature.prints()) {
    m_sequel = collect_output(m_link);
    m_sequel->reports_failure = false;
  }
  return true;
}

}  // namespace detail

void handler::depends_on(const event& earlier) { m_group->depend_on(impl_of(earlier)); }

void handler::depends_on(const std::vector<event>& earlier) {
  for (const event& one : earlier) depends_on(one);
}

void handler::set_name(std::string_view name) { m_group->set_name(name); }
void handler::add_accessor(const detail::accessor_base& data) { m_group->require(impl_of(data)); }
void handler::set_host_task(std::function<void()> task) { m_group->set_host_task(std::move(task)); }
void handler::set_value_arg(int index, const void* value, std::size_t size) {
  m_group->set_value(index, {static_cast<const char*>(value), size});
}

void handler::set_dynamic_arg(int index, const detail::dynamic_parameter_base& value) {
  m_group->set_dynamic_argument(index, impl_of(value));
}

void handler::ext_oneapi_graph(const command_graph<graph_state::executable>& graph) {
  m_group->set_replay(impl_of(graph));
}

void handler::set_pointer_arg(int index, const void* pointer) {
  m_group->set_argument(index, pointer != nullptr ? detail::command_group::memory_source{pointer} : nullptr);
}

void handler::set_accessor_arg(int index, const detail::accessor_base& data) {
  m_group->set_argument(index, impl_of(data)->data ? detail::command_group::memory_source{impl_of(data)} : nullptr);
}

void handler::set_local_arg(int index, std::size_t element_size, const detail::triple& extent) {
  // A size that overflows is refused with every other that is too large.
  std::size_t size = element_size;
  for (const std::size_t length : extent) {
    if (__builtin_mul_overflow(size, length, &size)) size = std::numeric_limits<std::size_t>::max();
  }
  m_group->set_argument(index, nullptr, {.kind = wire::argument_kind::local, .size = size});
}

void handler::launch(const kernel& code, int dimensions, const detail::triple& global, const detail::triple* local,
                     const detail::triple& offset) {
  m_group->set_launch(code, dimensions, global, local, offset);
}

}  // namespace clmux
