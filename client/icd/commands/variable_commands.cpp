// Intel's reads and writes of a program-scope variable by its name, on which DPC++ builds `device_global`. Each is a
// host node that calls the worker, so the graph orders it among the kernels.

#include <stdexcept>

#include "client/icd/commands/command.hpp"
#include "client/icd/entry.hpp"
#include "client/icd/objects/program.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::icd {
namespace {

template <typename Byte>
common::result<> move_variable(detail::program& code, const std::shared_ptr<detail::link>& through,
                               const std::string& name, std::size_t offset, std::span<Byte> host) {
  const auto id = code.id_on(through);
  if (!id) return common::pass_on(id);
  for (std::size_t done = 0; done < host.size(); done += common::max_variable_part) {
    const std::span part = host.subspan(done, std::min(common::max_variable_part, host.size() - done));
    v1::AccessVariableRequest request;
    request.set_program(common::raw(*id));
    request.set_name(name);
    request.set_offset(offset + done);
    std::is_const_v<Byte> ? request.set_contents(std::string{part.begin(), part.end()}) : request.set_size(part.size());
    const auto reply = through->remote->access_variable(request);
    if (!reply) return common::pass_on(reply);
    if constexpr (!std::is_const_v<Byte>) reply->contents().copy(part.data(), part.size());
  }
  return {};
}

template <typename Pointer>
void transfer_variable(cl_command_queue target, cl_program handle, const char* name, cl_bool blocking, std::size_t size,
                       std::size_t offset, Pointer* pointer, cl_uint waits, const cl_event* awaited, cl_event* done) {
  constexpr bool writes = std::is_const_v<Pointer>;
  command moving{target, writes ? CL_COMMAND_WRITE_BUFFER : CL_COMMAND_READ_BUFFER, {waits, awaited, done}, blocking};
  const program& home = program::from(handle);
  require(home.owner == &moving.owner(), CL_INVALID_CONTEXT);
  require(name != nullptr && pointer != nullptr && offset <= ~size, CL_INVALID_VALUE);
  const std::span host{static_cast<std::conditional_t<writes, const char, char>*>(pointer), size};
  const auto task = [code = home.executable(), through = moving.link(), name = std::string{name}, offset, host] {
    if (const auto moved = move_variable(*code, through, name, offset, host); !moved)
      throw std::runtime_error{moved.error().message};
  };
  moving.then({.work = detail::host_work{task}, .kind = writes ? "a variable's write" : "a variable's read"});
  moving.submit();
}

template <typename Pointer>
using variable_entry = cl_int (*)(cl_command_queue, cl_program, const char*, cl_bool, std::size_t, std::size_t,
                                  Pointer*, cl_uint, const cl_event*, cl_event*);

}  // namespace

void add_variable_functions(function_table& table) {
  table.add<variable_entry<const void>>("clEnqueueWriteGlobalVariableINTEL", entry<transfer_variable<const void>>);
  table.add<variable_entry<void>>("clEnqueueReadGlobalVariableINTEL", entry<transfer_variable<void>>);
}

}  // namespace clmux::icd
