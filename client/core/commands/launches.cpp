#include "client/core/commands/launches.hpp"

#include <cstdio>

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

#include "client/core/commands/binding.hpp"
#include "common/protocol/launch_check.hpp"

namespace clmux::detail {

void choose_work_group(wire::launch& launch, const v1::KernelSignature& signature) {
  if (!launch.local.empty()) return;
  if (const auto& required = signature.required_work_group_size(); !required.empty())
    return launch.local.assign(required.begin(), required.begin() + std::ssize(launch.global));

  double items = 1;
  for (const std::uint64_t length : launch.global) items *= static_cast<double>(length);
  if (items <= common::max_work_groups) return;
  // Devices take this many along any axis, whatever registers the kernel needs.
  constexpr std::uint64_t safe_size = 64;
  std::uint64_t room = std::clamp<std::uint64_t>(signature.max_work_group_size(), 1, safe_size);
  for (const std::uint64_t length : launch.global) {
    std::uint64_t size = room;
    while (length % size != 0) --size;
    launch.local.push_back(size);
    room /= size;
  }
}

bool is_only_read(const v1::Parameter& parameter) {
  return (parameter.type_qualifier() & CL_KERNEL_ARG_TYPE_CONST) != 0 ||
         parameter.address_qualifier() == CL_KERNEL_ARG_ADDRESS_CONSTANT ||
         parameter.access_qualifier() == CL_KERNEL_ARG_ACCESS_READ_ONLY;
}

common::result<> bind_launch(device_work& work, const std::shared_ptr<program>& code,
                             std::span<const memory_argument> memory) {
  auto& launch = std::get<wire::launch>(work.command);
  const auto program_id = code->id_on(work.through);
  if (!program_id) return common::pass_on(program_id);
  launch.program = *program_id;
  work.kernel = &code->kernels()[launch.kernel];
  work.keeps = code;

  for (const memory_argument& each : memory) {
    common::buffer_id& id = launch.arguments[each.index].buffer;
    id = each.wanted.is_open() ? each.data->known_id(work.through->serial) : common::buffer_id{};
    if (id != common::buffer_id{}) continue;
    v1::ParameterRef first_use;
    first_use.set_program(common::raw(launch.program));
    first_use.set_kernel(launch.kernel);
    first_use.set_parameter(static_cast<std::uint32_t>(each.index));
    const auto bound = bind_buffer(work.through, *each.data, each.wanted, &first_use);
    if (!bound) return common::pass_on(bound);
    id = *bound;
  }
  return {};
}

node_request collect_output(const std::shared_ptr<link>& through) {
  const auto print = [through] {
    // One thread at a time, since each call takes all the printed text that the worker has.
    static auto& mutex = *new std::mutex;
    const std::lock_guard lock{mutex};
    const std::string text = through->remote->take_output();
    std::fwrite(text.data(), 1, text.size(), stdout);
    std::fflush(stdout);
  };
  return {.work = host_work{print}, .kind = "printing"};
}

}  // namespace clmux::detail
