#include "client/core/commands/launches.hpp"
#include "client/icd/commands/command.hpp"
#include "client/icd/entry.hpp"
#include "client/icd/objects/kernel.hpp"
#include "common/protocol/launch_check.hpp"

namespace clmux::icd {
namespace {

using std::size_t;

struct work_range {
  cl_uint dimensions;
  const size_t* offset;
  const size_t* global;
  const size_t* local;
};

/// Refuses what has an error of its own. `check_launch` finds the rest.
void set_range(wire::launch& launch, const work_range& range, const v1::Device& device) {
  require(range.dimensions >= 1 && range.dimensions <= 3, CL_INVALID_WORK_DIMENSION);
  if (range.global == nullptr) return launch.global.push_back(0);
  for (int axis = 0; axis < static_cast<int>(range.dimensions); ++axis) {
    launch.global.push_back(range.global[axis]);
    if (range.offset != nullptr) {
      require(range.offset[axis] <= ~range.global[axis], CL_INVALID_GLOBAL_OFFSET);
      launch.offset.push_back(range.offset[axis]);
    }
    if (range.local != nullptr) {
      require(axis < device.max_work_item_sizes_size() && range.local[axis] <= device.max_work_item_sizes(axis),
              CL_INVALID_WORK_ITEM_SIZE);
      launch.local.push_back(range.local[axis]);
    }
  }
}

void add_listed_uses(detail::node_request& node, const kernel& code) {
  for (const auto& list : code.listed) {
    for (const std::weak_ptr<detail::storage>& each : list) {
      if (const auto data = each.lock()) node.uses.push_back({data, {0, data->size()}, detail::use_kind::modify});
    }
  }
}

void check(const wire::launch& launch, const kernel& code) {
  const v1::Device& device = code.source->owner->target.info;
  common::result<> checked = common::check_launch(launch, code.signature(), device);
  if (!checked && code.source->may_take_uneven_groups())
    checked = common::check_launch(launch, code.signature(), device, common::work_groups::uneven);
  if (!checked)
    throw refusal{checked.error().code == common::error_code::nd_range ? CL_INVALID_WORK_GROUP_SIZE
                                                                       : CL_OUT_OF_RESOURCES};
}

void enqueue_launch(command& running, cl_kernel handle, const work_range& range) {
  const kernel& code = kernel::from(handle);
  context& home = running.owner();
  require(code.source->owner == &home, CL_INVALID_CONTEXT);
  const v1::KernelSignature& signature = code.signature();

  detail::node_request node;
  auto& work = node.work.emplace<detail::device_work>();
  work.through = running.link();
  work.may_be_refused = true;
  auto& launch = work.command.emplace<wire::launch>(code.launch);
  common::pooled_vector<detail::memory_argument> memory;
  memory.reserve(code.arguments.size());
  node.uses.reserve(static_cast<size_t>(std::ranges::count_if(launch.arguments, &wire::argument::has_buffer)));
  for (size_t index = 0; index < code.arguments.size(); ++index) {
    require(code.arguments[index].is_set, CL_INVALID_KERNEL_ARGS);
    const wire::argument& argument = launch.arguments[index];
    if (!argument.has_buffer()) continue;
    const kernel::argument_source& source = code.arguments[index];
    const detail::byte_range used = source.is_pointer ? detail::byte_range{0, argument.offset + argument.size}
                                                      : detail::byte_range{argument.offset, argument.size};
    // Kernels write through `const` and CL_MEM_READ_ONLY too, and drivers let them.
    node.uses.push_back({source.data.lock(), used, detail::use_kind::modify, source.is_input});
    require(node.uses.back().data != nullptr, CL_INVALID_MEM_OBJECT);
    memory.push_back({index, node.uses.back().data.get()});
  }
  add_listed_uses(node, code);
  set_range(launch, range, home.target.info);
  detail::choose_work_group(launch, signature);
  check(launch, code);
  if (launch.is_empty()) return running.submit();

  allocated(home, home.reachable.prepare(node));
  allocated(home, detail::bind_launch(work, code.code, memory));
  automatic_lease& lease = home.target.lease;
  const auto held = lease.is_wanted() ? home.value_or_refuse(lease.hold(work.through)) : nullptr;
  running.then(std::move(node));
  if (signature.prints()) {
    running.stop_timing();
    running.then(detail::collect_output(running.link()));
  }
  running.submit();
}

void enqueue_range(cl_command_queue target, cl_kernel handle, cl_uint dimensions, const size_t* offset,
                   const size_t* global, const size_t* local, cl_uint waits, const cl_event* awaited, cl_event* done) {
  command running{target, CL_COMMAND_NDRANGE_KERNEL, {waits, awaited, done}};
  enqueue_launch(running, handle, {dimensions, offset, global, local});
}

void enqueue_task(cl_command_queue target, cl_kernel handle, cl_uint waits, const cl_event* awaited, cl_event* done) {
  command running{target, CL_COMMAND_TASK, {waits, awaited, done}};
  constexpr size_t one = 1;
  enqueue_launch(running, handle, {1, nullptr, &one, &one});
}

}  // namespace

void add_launch_entries(cl_icd_dispatch& table) {
  table.clEnqueueNDRangeKernel = entry<enqueue_range>;
  table.clEnqueueTask = entry<enqueue_task>;
}

}  // namespace clmux::icd
