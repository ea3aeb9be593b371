#include "client/icd/objects/program.hpp"

#include "client/icd/entry.hpp"
#include "client/icd/objects/saved_program.hpp"
#include "common/protocol/spirv.hpp"

namespace clmux::icd {
namespace {

cl_program create_from_source(cl_context handle, cl_uint count, const char** strings, const std::size_t* lengths) {
  context& home = context::from(handle);
  require(!given_list(count, strings).empty(), CL_INVALID_VALUE);
  std::string source;
  for (cl_uint index = 0; index < count; ++index) {
    require(strings[index] != nullptr, CL_INVALID_VALUE);
    // Some programs count a string's NUL in its length.
    const bool has_length = lengths != nullptr && lengths[index] != 0;
    source.append(strings[index], has_length ? ::strnlen(strings[index], lengths[index]) : std::strlen(strings[index]));
  }
  return hand_over(program::make(home, program::origin::source, std::move(source)));
}

cl_program create_from_il(cl_context handle, const void* module, std::size_t size) {
  context& home = context::from(handle);
  require(home.target.info.accepts_spirv(), CL_INVALID_OPERATION);
  require(module != nullptr, CL_INVALID_VALUE);
  std::string code{static_cast<const char*>(module), size};
  require(common::is_spirv(code), CL_INVALID_VALUE);
  return hand_over(program::make(home, program::origin::spirv, std::move(code)));
}

program::state state_of_binary(context& home, std::string_view binary) {
  std::optional<v1::BuildRequest> loaded = load_program(binary);
  require(loaded.has_value(), CL_INVALID_BINARY);
  const auto recipe = std::make_shared<v1::BuildRequest>(std::move(*loaded));
  program::state found{.recipe = recipe, .type = CL_PROGRAM_BINARY_TYPE_EXECUTABLE};
  if (recipe->format() != v1::BuildRequest::FORMAT_BINARY) {
    if (!recipe->partial()) return found;
    const bool is_library = recipe->format() == v1::BuildRequest::FORMAT_LINKED;
    found.type = is_library ? CL_PROGRAM_BINARY_TYPE_LIBRARY : CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT;
    return found;
  }
  // Only the driver can tell whether a binary of its own is whole, and whether it is an executable.
  auto built = detail::program::build(home.attached(), *recipe);
  if (!built && built.error().code == common::error_code::build) {
    // Unless the driver itself refused the binary, the status does not tell the program what went wrong.
    if (built.error().driver_status == CL_SUCCESS) home.report(built.error());
    throw refusal{CL_INVALID_BINARY};
  }
  found.type = home.value_or_refuse(std::move(built))->binary_type();
  recipe->set_partial(found.type != CL_PROGRAM_BINARY_TYPE_EXECUTABLE);
  found.binary = {recipe, &recipe->code()};
  return found;
}

cl_program create_from_binary(cl_context handle, cl_uint count, const cl_device_id* devices, const std::size_t* lengths,
                              const unsigned char** binaries, cl_int* statuses) {
  context& home = context::from(handle);
  require(!given_list(count, devices).empty(), CL_INVALID_VALUE);
  home.require_own({devices, count});
  program::state loaded;
  const cl_int status = status_of([&] {
    require(lengths != nullptr && binaries != nullptr && lengths[0] != 0 && binaries[0] != nullptr, CL_INVALID_VALUE);
    loaded = state_of_binary(home, {reinterpret_cast<const char*>(binaries[0]), lengths[0]});
  });
  if (statuses != nullptr) std::fill_n(statuses, count, status);
  require(status == CL_SUCCESS, status);
  return hand_over(program::make(home, std::move(loaded)));
}

void set_specialization_constant(cl_program handle, cl_uint id, std::size_t size, const void* value) {
  program& subject = program::from(handle);
  require(subject.owner->target.info.accepts_spirv(), CL_INVALID_OPERATION);
  require(subject.made_from == program::origin::spirv, CL_INVALID_PROGRAM);
  const std::size_t declared = common::specialization_size(subject.text, id);
  require(declared != 0, CL_INVALID_SPEC_ID);
  require(value != nullptr && size == declared, CL_INVALID_VALUE);
  subject.specialize(id, {static_cast<const char*>(value), size});
}

answer program_info(cl_program handle, cl_program_info name) {
  program& asked = program::from(handle);
  switch (name) {
    case CL_PROGRAM_REFERENCE_COUNT: return answer::of<cl_uint>(asked.references);
    case CL_PROGRAM_CONTEXT: return answer::of<cl_context>(asked.owner->handle());
    case CL_PROGRAM_NUM_DEVICES: return answer::of<cl_uint>(1);
    case CL_PROGRAM_DEVICES: return answer::of<cl_device_id>(asked.owner->target.handle());
    case CL_PROGRAM_SOURCE: return answer::text(asked.made_from == program::origin::source ? asked.text : "");
    case CL_PROGRAM_IL: return answer::bytes(asked.made_from == program::origin::spirv ? asked.text : "");
    case CL_PROGRAM_BINARY_SIZES: return answer::of<std::size_t>(asked.binary()->size());
    case CL_PROGRAM_NUM_KERNELS: return answer::of<std::size_t>(asked.executable()->kernels().size());
    case CL_PROGRAM_KERNEL_NAMES: {
      std::string names;
      const auto code = asked.executable();
      for (const v1::KernelSignature& each : code->kernels()) names += (names.empty() ? "" : ";") + each.name();
      return answer::text(names);
    }
    case CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT:
    case CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT: return answer::of<cl_bool>(CL_FALSE);
    default: throw refusal{CL_INVALID_VALUE};
  }
}

/// For CL_PROGRAM_BINARIES, `into` holds the program's pointers to write through.
void get_program_info(cl_program handle, cl_program_info name, std::size_t room, void* into, std::size_t* size) {
  if (name != CL_PROGRAM_BINARIES) return program_info(handle, name).deliver(room, into, size);
  program& asked = program::from(handle);
  require(into == nullptr || room >= sizeof(char*), CL_INVALID_VALUE);
  if (size != nullptr) *size = sizeof(char*);
  if (char* target = into != nullptr ? *static_cast<char**>(into) : nullptr) std::ranges::copy(*asked.binary(), target);
}

answer build_info(cl_program handle, cl_device_id target, cl_program_build_info name) {
  const program& asked = program::from(handle);
  asked.owner->require_own({&target, 1});
  const program::state state = asked.current();
  switch (name) {
    case CL_PROGRAM_BUILD_STATUS: return answer::of<cl_build_status>(state.status);
    case CL_PROGRAM_BUILD_OPTIONS: return answer::text(state.options.value_or(""));
    case CL_PROGRAM_BUILD_LOG: return answer::text(state.log);
    case CL_PROGRAM_BINARY_TYPE: return answer::of<cl_program_binary_type>(state.type);
    case CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE: {
      if (!state.code || !asked.owner->target.info.variables()) return answer::of<std::size_t>(0);
      v1::QueryRequest request;
      request.set_name(name);
      request.set_count(1);
      return answer::list(asked.query(std::move(request)));
    }
    default: throw refusal{CL_INVALID_VALUE};
  }
}

}  // namespace

program::state program::current() const {
  const std::lock_guard lock{m_mutex};
  return m_state;
}

std::shared_ptr<detail::program> program::executable() const {
  const std::lock_guard lock{m_mutex};
  require(m_state.code != nullptr, CL_INVALID_PROGRAM_EXECUTABLE);
  return m_state.code;
}

std::shared_ptr<const std::string> program::binary() {
  const state before = current();
  if (before.binary) return before.binary;
  if (!before.recipe) return std::make_shared<const std::string>();
  auto made = std::make_shared<const std::string>(
      owner->value_or_refuse(detail::program::binary_of(owner->attached(), *before.recipe)));
  const std::lock_guard lock{m_mutex};
  if (m_state.recipe != before.recipe) return made;
  if (!m_state.binary) m_state.binary = std::move(made);
  return m_state.binary;
}

bool program::shows_arguments() const {
  const std::lock_guard lock{m_mutex};
  return made_from != origin::source || !m_state.options ||
         m_state.options->find("-cl-kernel-arg-info") != std::string::npos;
}

bool program::may_take_uneven_groups() const {
  const std::lock_guard lock{m_mutex};
  const auto has = [&](const char* option) {
    return m_state.options && m_state.options->find(option) != std::string::npos;
  };
  if (has("-cl-uniform-work-group-size")) return false;
  return made_from != origin::source || has("-cl-std=CL2.") || has("-cl-std=CL3.") || has("-cl-std=CLC++");
}

std::vector<std::size_t> program::query(v1::QueryRequest request) const {
  auto reply = executable()->query(owner->attached(), std::move(request));
  if (!reply && reply.error().driver_status < 0) throw refusal{reply.error().driver_status};
  const v1::QueryReply answered = owner->value_or_refuse(std::move(reply));
  return {answered.values().begin(), answered.values().end()};
}

void program::begin_build(std::optional<std::string> options) {
  std::shared_ptr<detail::program> released_outside_the_lock;
  const std::lock_guard lock{m_mutex};
  require(m_kernels == 0 && m_state.status != CL_BUILD_IN_PROGRESS, CL_INVALID_OPERATION);
  m_state.status = CL_BUILD_IN_PROGRESS;
  m_state.options = std::move(options);
  m_state.code.swap(released_outside_the_lock);
}

void program::end_build(state outcome) {
  const std::lock_guard lock{m_mutex};
  // A binary is still there after a build that has failed, and one that was an executable is the same after any.
  if (made_from == origin::binary && (!outcome.recipe || m_state.type == CL_PROGRAM_BINARY_TYPE_EXECUTABLE)) {
    outcome.recipe = m_state.recipe;
    outcome.type = m_state.type;
    outcome.binary = m_state.binary;
  }
  outcome.options = std::move(m_state.options);
  m_state = std::move(outcome);
}

std::shared_ptr<detail::program> program::add_kernel() {
  const std::lock_guard lock{m_mutex};
  require(m_state.code != nullptr, CL_INVALID_PROGRAM_EXECUTABLE);
  ++m_kernels;
  return m_state.code;
}

void program::drop_kernel() {
  const std::lock_guard lock{m_mutex};
  --m_kernels;
}

void program::specialize(std::uint32_t id, std::string value) {
  const std::lock_guard lock{m_mutex};
  m_constants[id] = std::move(value);
}

v1::BuildRequest program::spirv_request() const {
  v1::BuildRequest request;
  request.set_format(v1::BuildRequest::FORMAT_SPIRV);
  request.set_code(text);
  const std::lock_guard lock{m_mutex};
  for (const auto& [id, value] : m_constants) {
    v1::BuildRequest::Constant& constant = *request.add_constants();
    constant.set_id(id);
    constant.set_value(value);
  }
  return request;
}

void add_program_entries(cl_icd_dispatch& table) {
  table.clCreateProgramWithSource = entry<create_from_source>;
  table.clCreateProgramWithIL = entry<create_from_il>;
  table.clCreateProgramWithBinary = entry<create_from_binary>;
  table.clSetProgramSpecializationConstant = entry<set_specialization_constant>;
  table.clRetainProgram = program::retain;
  table.clReleaseProgram = program::release;
  table.clGetProgramInfo = entry<get_program_info>;
  table.clGetProgramBuildInfo = entry<build_info>;
}

}  // namespace clmux::icd
