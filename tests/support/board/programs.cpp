#include <algorithm>
#include <cctype>
#include <cstring>
#include <map>
#include <unordered_map>

#include "tests/support/board/layer.hpp"

namespace clmux::test::board {
namespace {

struct program_state {
  std::string source;
  bool is_image = false;
  image_id image{};
};

struct buffer_argument {
  std::optional<cl_uint> annotated_location;
  std::optional<std::weak_ptr<storage>> buffer;  // none while unset or null
};

struct kernel_state {
  launch identity;
  bool from_image = false;
  std::map<cl_uint, buffer_argument> buffers;
};

/// An entry outlives its object, and is replaced when PoCL uses the address again.
struct known_code {
  std::unordered_map<cl_program, program_state> programs;
  std::unordered_map<cl_kernel, kernel_state> kernels;
};

bool is_word_character(char character) {
  return std::isalnum(static_cast<unsigned char>(character)) || character == '_';
}

/// Words, string literals and single marks, without comments. Macros are not expanded.
std::vector<std::string_view> tokens_of(std::string_view text) {
  std::vector<std::string_view> tokens;
  const auto through = [&](std::string_view closer, std::size_t from) {
    return std::min(text.find(closer, from), text.size() - closer.size()) + closer.size();
  };
  while (!text.empty()) {
    std::size_t length = 1;
    if (text.starts_with("//")) {
      length = through("\n", 2);
    } else if (text.starts_with("/*")) {
      length = through("*/", 2);
    } else if (std::isspace(static_cast<unsigned char>(text[0])) == 0) {
      if (text[0] == '"') length = through("\"", 1);
      while (is_word_character(text[0]) && length < text.size() && is_word_character(text[length])) ++length;
      tokens.push_back(text.substr(0, length));
    }
    text.remove_prefix(length);
  }
  return tokens;
}

/// Fills in the memories that the kernel's parameters name. False if the board lacks one of them.
bool read_annotations(std::string_view source, kernel_state& kernel) {
  const std::vector<std::string_view> tokens = tokens_of(source);
  const std::string_view opening[] = {"void", kernel.identity.kernel, "("};
  const std::vector<memory> fitted = memories();
  cl_uint index = 0;
  int depth = 1;
  auto token = std::search(tokens.begin(), tokens.end(), std::begin(opening), std::end(opening));
  if (token == tokens.end()) return true;
  for (token += std::ssize(opening); depth > 0 && tokens.end() - token > 2; ++token) {
    if (*token == "(") ++depth;
    if (*token == ")") --depth;
    if (*token == "," && depth == 1) ++index;
    if (*token != "buffer_location" || token[1] != "(") continue;
    const auto named = std::ranges::find_if(fitted, [&](auto& it) { return '"' + it.name + '"' == token[2]; });
    if (named == fitted.end()) return false;
    kernel.buffers[index].annotated_location = static_cast<cl_uint>(named - fitted.begin());
  }
  return true;
}

cl_program create_program(cl_context context, std::string source, bool is_image, cl_int* error) {
  const char* text = source.c_str();
  cl_program program = driver().clCreateProgramWithSource(context, 1, &text, nullptr, error);
  const auto lock = lock_board();
  if (program != nullptr) lasting<known_code>().programs[program] = {std::move(source), is_image};
  return program;
}

cl_program create_from_source(cl_context context, cl_uint count, const char** parts, const size_t* lengths,
                              cl_int* error) {
  if (count == 0 || parts == nullptr) return fail(error, CL_INVALID_VALUE);
  std::string source;
  for (cl_uint i = 0; i < count; ++i) {
    source.append(parts[i], lengths != nullptr && lengths[i] != 0 ? lengths[i] : std::strlen(parts[i]));
  }
  return create_program(context, std::move(source), false, error);
}

cl_program create_from_binary(cl_context context, cl_uint count, const cl_device_id* /*devices*/, const size_t* lengths,
                              const unsigned char** binaries, cl_int* status, cl_int* error) {
  if (count != 1 || lengths == nullptr || binaries == nullptr || lengths[0] == 0) return fail(error, CL_INVALID_VALUE);
  const std::string_view binary{reinterpret_cast<const char*>(binaries[0]), lengths[0]};
  const bool valid = binary.starts_with(image_header);
  if (status != nullptr) *status = valid ? CL_SUCCESS : CL_INVALID_BINARY;
  if (!valid) return fail(error, CL_INVALID_BINARY);
  return create_program(context, std::string{binary.substr(image_header.size())}, true, error);
}

program_state state_of(cl_program program) {
  const auto lock = lock_board();
  return lasting<known_code>().programs[program];
}

cl_int build_program(cl_program program, cl_uint count, const cl_device_id* devices, const char* options,
                     void (*notify)(cl_program, void*), void* data) {
  const program_state state = state_of(program);
  if (!state.is_image && setting(compiler_variable) == 0) return CL_COMPILER_NOT_AVAILABLE;
  // Options cannot change a finished image. -w, because PoCL does not know the buffer_location attribute.
  std::string used = "-w -cl-kernel-arg-info ";
  if (!state.is_image && options != nullptr) used += options;
  const cl_int error = driver().clBuildProgram(program, count, devices, used.c_str(), nullptr, nullptr);
  if (error == CL_SUCCESS) {
    const image_id image{std::hash<std::string>{}(used + '\n' + state.source)};
    const auto lock = lock_board();
    lasting<known_code>().programs[program].image = image;
    load_if_first(image);
  }
  if (notify != nullptr) notify(program, data);
  return error;
}

cl_int get_program_info(cl_program program, cl_program_info name, size_t capacity, void* value, size_t* size) {
  const program_state state = state_of(program);
  const query answer{capacity, value, size};
  const std::string image = std::string{image_header} + state.source;
  if (state.is_image && name == CL_PROGRAM_SOURCE) return answer.text("");
  if (state.is_image && name == CL_PROGRAM_BINARY_SIZES) return answer.number(image.size());
  if (state.is_image && name == CL_PROGRAM_BINARIES && value != nullptr) {
    if (capacity < sizeof(char*)) return CL_INVALID_VALUE;
    if (char* destination = *static_cast<char**>(value)) image.copy(destination, image.size());
    if (size != nullptr) *size = sizeof(char*);
    return CL_SUCCESS;
  }
  return driver().clGetProgramInfo(program, name, capacity, value, size);
}

cl_int adopt_kernel(cl_program program, cl_kernel kernel) {
  const program_state owner = state_of(program);
  std::size_t size = 0;
  driver().clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, 0, nullptr, &size);
  std::string name(size, '\0');
  driver().clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, size, name.data(), nullptr);
  name.pop_back();
  kernel_state state{{name, owner.image, name.starts_with("fail")}, owner.is_image};

  cl_kernel_arg_address_qualifier space = 0;
  for (cl_uint index = 0; driver().clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof space,
                                                      &space, nullptr) == CL_SUCCESS;
       ++index) {
    if (space == CL_KERNEL_ARG_ADDRESS_GLOBAL || space == CL_KERNEL_ARG_ADDRESS_CONSTANT) state.buffers[index] = {};
  }
  if (!read_annotations(owner.source, state)) return CL_INVALID_PROGRAM_EXECUTABLE;
  const auto lock = lock_board();
  lasting<known_code>().kernels[kernel] = std::move(state);
  return CL_SUCCESS;
}

cl_kernel create_kernel(cl_program program, const char* name, cl_int* error) {
  cl_kernel kernel = driver().clCreateKernel(program, name, error);
  if (kernel == nullptr) return nullptr;
  const cl_int code = adopt_kernel(program, kernel);
  if (code == CL_SUCCESS) return kernel;
  driver().clReleaseKernel(kernel);
  return fail(error, code);
}

cl_int create_kernels(cl_program program, cl_uint room, cl_kernel* kernels, cl_uint* count) {
  cl_uint made = 0;
  cl_int error = driver().clCreateKernelsInProgram(program, room, kernels, &made);
  if (count != nullptr) *count = made;
  if (error != CL_SUCCESS || kernels == nullptr) return error;
  for (cl_uint i = 0; i < made && error == CL_SUCCESS; ++i) error = adopt_kernel(program, kernels[i]);
  if (error != CL_SUCCESS) std::for_each(kernels, kernels + made, driver().clReleaseKernel);
  return error;
}

cl_int get_argument_info(cl_kernel kernel, cl_uint index, cl_kernel_arg_info name, size_t capacity, void* value,
                         size_t* size) {
  const auto lock = lock_board();
  const bool is_text = name == CL_KERNEL_ARG_NAME || name == CL_KERNEL_ARG_TYPE_NAME;
  if (is_text && lasting<known_code>().kernels[kernel].from_image) return CL_KERNEL_ARG_INFO_NOT_AVAILABLE;
  return driver().clGetKernelArgInfo(kernel, index, name, capacity, value, size);
}

cl_int set_argument(cl_kernel kernel, cl_uint index, size_t size, const void* value) {
  const auto lock = lock_board();
  auto& buffers = lasting<known_code>().kernels[kernel].buffers;
  if (!buffers.contains(index)) return driver().clSetKernelArg(kernel, index, size, value);
  if (size != sizeof(cl_mem)) return CL_INVALID_ARG_SIZE;
  cl_mem buffer = nullptr;
  if (value != nullptr) std::memcpy(&buffer, value, size);
  const auto root = find_storage(buffer);
  if (buffer != nullptr && !root) return CL_INVALID_MEM_OBJECT;
  if (const cl_int error = driver().clSetKernelArg(kernel, index, size, value); error != CL_SUCCESS) return error;
  buffer_argument& argument = buffers[index];
  argument.buffer.reset();
  if (root) argument.buffer = root;
  if (root && argument.annotated_location) retarget_if_unallocated(*root, *argument.annotated_location);
  return CL_SUCCESS;
}

cl_int place_arguments(cl_kernel kernel, std::vector<std::shared_ptr<storage>>& used) {
  for (const auto& [index, argument] : lasting<known_code>().kernels[kernel].buffers) {
    if (!argument.buffer) continue;
    used.push_back(argument.buffer->lock());
    if (!used.back()) return CL_INVALID_KERNEL_ARGS;
    const cl_int error = place_for_kernel(*used.back(), argument.annotated_location.value_or(0));
    if (error != CL_SUCCESS) return error;
  }
  return CL_SUCCESS;
}

cl_int launch_range(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, const size_t* offset,
                    const size_t* global, const size_t* local, cl_uint wait_count, const cl_event* wait_list,
                    cl_event* event) {
  if (dimensions < 1 || dimensions > 3) return CL_INVALID_WORK_DIMENSION;
  if (global == nullptr || std::count(global, global + dimensions, 0U) != 0) return CL_INVALID_GLOBAL_WORK_SIZE;
  request asked{queue, wait_count, wait_list, event};
  {
    const auto lock = lock_board();
    asked.kernel = lasting<known_code>().kernels[kernel].identity;
  }
  if (asked.kernel->kernel.starts_with("refuse")) return CL_OUT_OF_RESOURCES;
  const auto place = [&](std::vector<std::shared_ptr<storage>>& used) { return place_arguments(kernel, used); };
  return enqueue(asked, place, [&](cl_uint count, const cl_event* list, cl_event* own) {
    if (asked.kernel->fails) return driver().clEnqueueMarkerWithWaitList(queue, count, list, own);
    return driver().clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local, count, list, own);
  });
}

cl_int launch_task(cl_command_queue queue, cl_kernel kernel, cl_uint count, const cl_event* list, cl_event* event) {
  const size_t one = 1;
  return launch_range(queue, kernel, 1, nullptr, &one, &one, count, list, event);
}

}  // namespace

void install_programs(cl_icd_dispatch& table) {
  table.clCreateProgramWithSource = create_from_source;
  table.clCreateProgramWithBinary = create_from_binary;
  table.clBuildProgram = build_program;
  table.clGetProgramInfo = get_program_info;
  table.clCreateKernel = create_kernel;
  table.clCreateKernelsInProgram = create_kernels;
  table.clGetKernelArgInfo = get_argument_info;
  table.clSetKernelArg = set_argument;
  table.clEnqueueNDRangeKernel = launch_range;
  table.clEnqueueTask = launch_task;
}

}  // namespace clmux::test::board
