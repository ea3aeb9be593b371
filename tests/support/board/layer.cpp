#include "tests/support/board/layer.hpp"

#include <CL/cl_layer.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <type_traits>

namespace clmux::test::board {
namespace {

cl_icd_dispatch driver_table;
cl_icd_dispatch layer_table;
std::mutex board_mutex;

/// A board that cannot keep its journal would let every test of "no violations" pass.
[[noreturn]] void stop(const std::string& reason) {
  std::fprintf(stderr, "simulated board: %s\n", reason.c_str());
  std::abort();
}

const char* required(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr) stop(std::string{variable} + " is not set: use simulated_board::environment()");
  return value;
}

template <auto Entry>
struct missing_call {
  static inline const char* name = nullptr;

  template <typename Result, typename... Arguments>
  static Result call(Arguments... arguments) {
    record("violation", name, "is not in this runtime");
    (set_if_error(arguments), ...);
    if constexpr (std::is_same_v<Result, cl_int>) {
      return CL_INVALID_OPERATION;
    } else {
      return Result();
    }
  }

  template <typename Argument>
  static void set_if_error([[maybe_unused]] Argument argument) {
    if constexpr (std::is_same_v<Argument, cl_int*>) fail(argument, CL_INVALID_OPERATION);
  }
};

void install_missing_calls(cl_icd_dispatch& table) {
#define CLMUX_MISSING(entry)                             \
  missing_call<& cl_icd_dispatch::entry>::name = #entry; \
  table.entry = missing_call<&cl_icd_dispatch::entry>::call
  CLMUX_MISSING(clCreateCommandQueueWithProperties);
  CLMUX_MISSING(clSVMAlloc);
  CLMUX_MISSING(clSVMFree);
  CLMUX_MISSING(clEnqueueSVMFree);
  CLMUX_MISSING(clEnqueueSVMMemcpy);
  CLMUX_MISSING(clEnqueueSVMMemFill);
  CLMUX_MISSING(clEnqueueSVMMap);
  CLMUX_MISSING(clEnqueueSVMUnmap);
  CLMUX_MISSING(clEnqueueSVMMigrateMem);
  CLMUX_MISSING(clSetKernelArgSVMPointer);
  CLMUX_MISSING(clSetKernelExecInfo);
  CLMUX_MISSING(clCloneKernel);
  CLMUX_MISSING(clCompileProgram);
  CLMUX_MISSING(clLinkProgram);
  CLMUX_MISSING(clCreateProgramWithIL);
  CLMUX_MISSING(clGetDeviceAndHostTimer);
  CLMUX_MISSING(clGetHostTimer);
  CLMUX_MISSING(clGetKernelSubGroupInfo);
  CLMUX_MISSING(clSetDefaultDeviceCommandQueue);
  CLMUX_MISSING(clSetProgramReleaseCallback);
  CLMUX_MISSING(clSetProgramSpecializationConstant);
  CLMUX_MISSING(clCreateBufferWithProperties);
  CLMUX_MISSING(clCreateImageWithProperties);
  CLMUX_MISSING(clSetContextDestructorCallback);
#undef CLMUX_MISSING
}

}  // namespace

const cl_icd_dispatch& driver() { return driver_table; }

std::unique_lock<std::mutex> lock_board() { return std::unique_lock{board_mutex}; }

std::vector<memory> memories() {
  std::vector<memory> listed;
  std::istringstream words{required(memories_variable)};
  for (memory next; words >> next.name >> next.size;) listed.push_back(next);
  return listed;
}

std::uint64_t setting(const char* variable) { return std::strtoull(required(variable), nullptr, 10); }

int open_board_file(const char* name) {
  const std::string path = std::string{required(directory_variable)} + '/' + name;
  const int file = ::open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file < 0) stop("cannot write " + path + ": " + std::strerror(errno));
  return file;
}

void append_to_journal(const std::string& event) {
  const std::string line = std::to_string(::getpid()) + ' ' + event + '\n';
  const int file = open_board_file(journal_file);
  if (::write(file, line.data(), line.size()) != std::ssize(line)) stop("cannot append to the journal");
  ::close(file);
}

cl_int query::bytes(const void* data, std::size_t count) const {
  if (value != nullptr) {
    if (capacity < count) return CL_INVALID_VALUE;
    std::memcpy(value, data, count);
  }
  if (size != nullptr) *size = count;
  return CL_SUCCESS;
}

}  // namespace clmux::test::board

namespace board = clmux::test::board;

[[gnu::visibility("default")]] cl_int clGetLayerInfo(cl_layer_info name, size_t capacity, void* value, size_t* size) {
  if (name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
  return board::query{capacity, value, size}.number<cl_layer_api_version>(CL_LAYER_API_VERSION_100);
}

[[gnu::visibility("default")]] cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch* target, cl_uint* own_entries,
                                                  const cl_icd_dispatch** own) {
  std::memcpy(&board::driver_table, target, std::min(entries * sizeof(void*), sizeof *target));
  board::layer_table = board::driver_table;
  board::install_missing_calls(board::layer_table);
  board::install_device(board::layer_table);
  board::install_memory(board::layer_table);
  board::install_commands(board::layer_table);
  board::install_transfers(board::layer_table);
  board::install_programs(board::layer_table);
  *own_entries = sizeof *target / sizeof(void*);
  *own = &board::layer_table;
  return CL_SUCCESS;
}
