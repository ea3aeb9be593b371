// An OpenCL layer that gives any driver the habits of others. It builds one program at a time. $QUIRKS names a
// directory whose files switch on the rest:
//
//   crash           building source with `quirk_crash` in it aborts
//   crash_loading   with `crash`, so does loading a binary that has that name in it
//   gate            building source with `quirk_wait` in it reads this FIFO to its end first
//   peek            building source with `quirk_peek` in it tries to read this and to signal, reports, and aborts
//   exclusive       only a process that is called clmux-worker gets a context
//   lasting         a compiler applies `-w` and `-Werror` to all its later builds, as NVIDIA's does
//   version_2       the device is of version 2.0, as AMD's are

#include <CL/cl_icd.h>
#include <CL/cl_layer.h>

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <string>

namespace {

cl_icd_dispatch real;
cl_icd_dispatch own;

std::filesystem::path file_of(const char* quirk) {
  const char* directory = std::getenv("QUIRKS");
  return std::filesystem::path{directory != nullptr ? directory : "/"} / quirk;
}

bool has(const char* quirk) { return exists(file_of(quirk)); }

/// The process's name, whichever thread asks.
std::string process_name() {
  std::string name;
  std::ifstream{"/proc/self/comm"} >> name;
  return name;
}

void crash_on(std::string_view code) {
  if (!has("crash") || code.find("quirk_crash") == std::string_view::npos) return;
  std::fputs("the name is too long\n", stderr);
  std::abort();
}

cl_int answer(std::string_view bytes, size_t room, void* into, size_t* size) {
  if (into != nullptr && room < bytes.size()) return CL_INVALID_VALUE;
  if (into != nullptr) bytes.copy(static_cast<char*>(into), bytes.size());
  if (size != nullptr) *size = bytes.size();
  return CL_SUCCESS;
}

cl_int device_info(cl_device_id device, cl_device_info name, size_t room, void* into, size_t* size) {
  if (!has("version_2")) return real.clGetDeviceInfo(device, name, room, into, size);
  const auto text = [&](const std::string& words) { return answer(words + '\0', room, into, size); };
  constexpr cl_uint wavefront = 64;
  switch (name) {
    case CL_DEVICE_VERSION: return text("OpenCL 2.0 ");
    case CL_DEVICE_OPENCL_C_VERSION: return text("OpenCL C 2.0 ");
    case CL_DEVICE_EXTENSIONS: return text("cl_khr_fp64 cl_amd_device_attribute_query");
    case CL_DEVICE_WAVEFRONT_WIDTH_AMD:
      return answer({reinterpret_cast<const char*>(&wavefront), sizeof wavefront}, room, into, size);
    default: break;
  }
  if (name >= CL_DEVICE_NUMERIC_VERSION && name <= CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED) return CL_INVALID_VALUE;
  return real.clGetDeviceInfo(device, name, room, into, size);
}

cl_context create_context(const cl_context_properties* properties, cl_uint count, const cl_device_id* devices,
                          void (*notify)(const char*, const void*, size_t, void*), void* data, cl_int* status) {
  if (!has("exclusive") || process_name() == "clmux-worker")
    return real.clCreateContext(properties, count, devices, notify, data, status);
  *status = CL_DEVICE_NOT_AVAILABLE;
  return nullptr;
}

cl_program create_from_binary(cl_context context, cl_uint count, const cl_device_id* devices, const size_t* sizes,
                              const unsigned char** binaries, cl_int* statuses, cl_int* status) {
  if (has("crash_loading")) crash_on({reinterpret_cast<const char*>(binaries[0]), sizes[0]});
  return real.clCreateProgramWithBinary(context, count, devices, sizes, binaries, statuses, status);
}

cl_int build_program(cl_program program, cl_uint count, const cl_device_id* devices, const char* options,
                     void (*notify)(cl_program, void*), void* data) {
  if (has("version_2") && options != nullptr && std::strstr(options, "CL3.0") != nullptr)
    return CL_INVALID_BUILD_OPTIONS;
  size_t size = 0;
  real.clGetProgramInfo(program, CL_PROGRAM_SOURCE, 0, nullptr, &size);
  std::string source(size, '\0');
  if (size != 0) real.clGetProgramInfo(program, CL_PROGRAM_SOURCE, size, source.data(), nullptr);

  static std::mutex one_at_a_time;
  const std::lock_guard lock{one_at_a_time};
  crash_on(source);
  if (source.find("quirk_peek") != std::string::npos) {
    std::fprintf(stderr, "file %s, parent %s\n", std::ifstream{file_of("peek")} ? "allowed" : "denied",
                 ::kill(::getppid(), 0) == 0 ? "allowed" : "denied");
    std::abort();
  }
  if (source.find("quirk_wait") != std::string::npos) std::ifstream{file_of("gate")}.get();
  if (options == nullptr || !has("lasting") || process_name() != "clmux-compiler")
    return real.clBuildProgram(program, count, devices, options, notify, data);

  static std::string lasting;
  const std::string all = options + lasting;
  for (const char* option : {" -w", " -Werror"}) {
    if (std::string_view{options}.ends_with(option)) lasting += option;
  }
  return real.clBuildProgram(program, count, devices, all.c_str(), notify, data);
}

}  // namespace

[[gnu::visibility("default")]] cl_int clGetLayerInfo(cl_layer_info name, size_t room, void* into, size_t* size) {
  constexpr cl_layer_api_version version = CL_LAYER_API_VERSION_100;
  if (name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
  return answer({reinterpret_cast<const char*>(&version), sizeof version}, room, into, size);
}

[[gnu::visibility("default")]] cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch* target, cl_uint* own_entries,
                                                  const cl_icd_dispatch** table) {
  std::memcpy(&real, target, std::min(entries * sizeof(void*), sizeof real));
  own = real;
  own.clGetDeviceInfo = device_info;
  own.clCreateContext = create_context;
  own.clCreateProgramWithBinary = create_from_binary;
  own.clBuildProgram = build_program;
  *own_entries = sizeof own / sizeof(void*);
  *table = &own;
  return CL_SUCCESS;
}
