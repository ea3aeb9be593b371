#include "client/core/commands/launches.hpp"

#include <cstdio>

#include "client/core/commands/binding.hpp"

namespace clmux::detail {

void use_required_work_group(wire::launch& launch, const v1::KernelSignature& signature) {
  const auto& required = signature.required_work_group_size();
  if (launch.local.empty() && !required.empty())
    launch.local.assign(required.begin(), required.begin() + std::ssize(launch.global));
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
    // One at a time, since each takes all the text that there is.
    static auto& mutex = *new std::mutex;
    const std::lock_guard lock{mutex};
    const std::string text = through->remote->take_output();
    std::fwrite(text.data(), 1, text.size(), stdout);
    std::fflush(stdout);
  };
  return {.work = host_work{print}, .kind = "printing"};
}

}  // namespace clmux::detail
