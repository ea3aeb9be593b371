// libclmux-icd.so: all that the ICD loader opens. Every OpenCL program on the node may load it, so it loads nothing
// more until there is a daemon. The driver itself is in libclmux, so that a process which uses both front ends has one
// session.

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <string_view>

#include "client/icd/opencl.hpp"
#include "common/protocol/daemon_directories.hpp"

namespace {

bool has_daemon(const std::string& directory) {
  return ::access((directory + '/' + clmux::common::session_socket_name).c_str(), W_OK) == 0 ||
         ::access((directory + '/' + clmux::common::grant_file_name).c_str(), F_OK) == 0;
}

/// `$ORIGIN` cannot be used: under a sanitizer it names the folder of the sanitizer's library.
std::string library_path() {
  Dl_info self{};
  ::dladdr(reinterpret_cast<void*>(library_path), &self);
  const std::string_view path = self.dli_fname != nullptr ? self.dli_fname : "";
  return std::string{path.substr(0, path.rfind('/') + 1)} + CLMUX_LIBRARY;
}

const cl_icd_dispatch* load_driver() {
  if (std::ranges::none_of(clmux::common::daemon_directories(), has_daemon)) return nullptr;
  void* library = ::dlopen(library_path().c_str(), RTLD_NOW | RTLD_LOCAL);
  void* table = library != nullptr ? ::dlsym(library, "clmux_opencl_driver") : nullptr;
  if (table != nullptr) return reinterpret_cast<const cl_icd_dispatch* (*)()>(table)();
  std::fprintf(stderr,
               "clmux: %s: raise `ulimit -v` or `ulimit -n` if either is low, or install clmux's library again\n",
               ::dlerror());
  return nullptr;
}

const cl_icd_dispatch* driver() {
  static const cl_icd_dispatch* const table = load_driver();
  return table;
}

cl_int get_platforms(cl_uint room, cl_platform_id* into, cl_uint* count) {
  if (driver() != nullptr) return driver()->clGetPlatformIDs(room, into, count);
  if (count != nullptr) *count = 0;
  return CL_PLATFORM_NOT_FOUND_KHR;
}

cl_int get_platform_info(cl_platform_id platform, cl_platform_info name, size_t room, void* into, size_t* size) {
  return driver() != nullptr ? driver()->clGetPlatformInfo(platform, name, room, into, size) : CL_INVALID_PLATFORM;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the loader looks these up.
extern "C" {

[[gnu::visibility("default")]] cl_int clIcdGetPlatformIDsKHR(cl_uint room, cl_platform_id* into, cl_uint* count) {
  return get_platforms(room, into, count);
}

[[gnu::visibility("default")]] cl_int clGetPlatformInfo(cl_platform_id platform, cl_platform_info name, size_t room,
                                                        void* into, size_t* size) {
  return get_platform_info(platform, name, room, into, size);
}

[[gnu::visibility("default")]] void* clGetExtensionFunctionAddress(const char* name) {
  const std::string_view wanted = name != nullptr ? name : "";
  if (wanted == "clIcdGetPlatformIDsKHR") return reinterpret_cast<void*>(get_platforms);
  if (wanted == "clGetPlatformInfo") return reinterpret_cast<void*>(get_platform_info);
  return driver() != nullptr ? driver()->clGetExtensionFunctionAddress(name) : nullptr;
}
}
// NOLINTEND(readability-identifier-naming)
