#include "client/icd/commands/copies.hpp"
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
void set_range(v1::Launch& launch, const work_range& range, const v1::KernelSignature& signature,
               const v1::Device& info) {
  require(range.dimensions >= 1 && range.dimensions <= 3, CL_INVALID_WORK_DIMENSION);
  if (range.global == nullptr) return launch.add_global_size(0);
  for (int axis = 0; axis < static_cast<int>(range.dimensions); ++axis) {
    launch.add_global_size(range.global[axis]);
    if (range.offset != nullptr) {
      require(range.offset[axis] <= ~range.global[axis], CL_INVALID_GLOBAL_OFFSET);
      launch.add_global_offset(range.offset[axis]);
    }
    if (range.local != nullptr) {
      require(axis < info.max_work_item_sizes_size() && range.local[axis] <= info.max_work_item_sizes(axis),
              CL_INVALID_WORK_ITEM_SIZE);
      launch.add_local_size(range.local[axis]);
    } else if (axis < signature.required_work_group_size_size()) {
      launch.add_local_size(signature.required_work_group_size(axis));
    }
  }
}

void enqueue_launch(command& running, cl_kernel handle, const work_range& range) {
  const kernel& code = kernel::from(handle);
  context& home = running.owner();
  require(code.source->owner == &home, CL_INVALID_CONTEXT);
  const v1::KernelSignature& signature = code.signature();
  const std::shared_ptr<detail::link>& through = running.link();

  detail::node_request node{.work = detail::device_work{.through = through, .code = code.code}};
  v1::Launch& launch = *std::get<detail::device_work>(node.work).command.mutable_launch();
  for (const kernel::argument& argument : code.arguments) {
    require(argument.is_set, CL_INVALID_KERNEL_ARGS);
    *launch.add_arguments() = argument.value;
    if (!argument.value.has_buffer()) continue;
    // Kernels write through `const` and CL_MEM_READ_ONLY too, and drivers let them.
    node.uses.push_back(
        {argument.data.lock(), {argument.value.offset(), argument.value.size()}, detail::use_kind::modify});
    require(node.uses.back().data != nullptr, CL_INVALID_MEM_OBJECT);
  }
  set_range(launch, range, signature, home.target.info);
  if (const common::result<> checked = common::check_launch(launch, signature, home.target.info); !checked)
    throw refusal{checked.error().code == common::error_code::nd_range ? CL_INVALID_WORK_GROUP_SIZE
                                                                       : CL_OUT_OF_RESOURCES};
  if (common::is_empty(launch)) return running.submit();

  launch.set_program(common::raw(home.value_or_refuse(code.code->id_on(through))));
  launch.set_kernel(code.index);
  v1::ParameterRef first_use;
  first_use.set_program(launch.program());
  first_use.set_kernel(code.index);
  auto used = node.uses.begin();
  for (int index = 0; index < launch.arguments_size(); ++index) {
    if (!launch.arguments(index).has_buffer()) continue;
    first_use.set_parameter(static_cast<std::uint32_t>(index));
    launch.mutable_arguments(index)->set_buffer(bind_storage(home, through, *used++->data, &first_use));
  }
  running.then(std::move(node));
  if (signature.prints()) {
    running.stop_timing();
    running.then({.work = detail::host_work{[through] { detail::print_output(*through); }}, .kind = "printing"});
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
