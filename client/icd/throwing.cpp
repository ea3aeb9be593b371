// AddressSanitizer intercepts each `throw`, and aborts unless the C++ library was loaded when the program started. In a
// C program it comes later, with this driver. So the linker sends libclmux's throws here, and they go past it.

#include <dlfcn.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming): the linker's
// names.
extern "C" {

void __real___cxa_throw(void* thrown, void* type, void (*destroy)(void*));

void __wrap___cxa_throw(void* thrown, void* type, void (*destroy)(void*)) {
  // Null if the C++ library was loaded before this one, and then any sanitizer knows it.
  static const auto next = reinterpret_cast<decltype(&__real___cxa_throw)>(::dlsym(RTLD_NEXT, "__cxa_throw"));
  (next != nullptr ? next : __real___cxa_throw)(thrown, type, destroy);
}
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
