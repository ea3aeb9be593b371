#pragma once

#include <atomic>
#include <utility>

#include <boost/smart_ptr/intrusive_ptr.hpp>

#include "client/icd/objects/destructor_callbacks.hpp"
#include "client/session/fork_guard.hpp"

namespace clmux::icd {

/// What every handle points to. The loader finds the table at its start.
struct handle_header {
  const cl_icd_dispatch* table = &dispatch_table();
  /// The error for an invalid handle of its kind, which tells the kinds apart. 0 once it is destroyed.
  std::atomic<cl_int> kind;
  std::atomic<cl_uint> references = 1;
};

/// One reference. The program's own are counted with those of the objects that it has made.
template <typename Object>
using ref = boost::intrusive_ptr<Object>;

/// The base of each OpenCL object. None may have a virtual function, or the header would not come first.
template <typename Self, typename Handle, cl_int Invalid>
class object : public handle_header {
 public:
  using handle_type = Handle;

  object() : handle_header{.kind = Invalid} {}
  object(const object&) = delete;
  object& operator=(const object&) = delete;
  ~object() { kind = 0; }

  template <typename... Args>
  static ref<Self> make(Args&&... args) {
    return {new Self{std::forward<Args>(args)...}, false};
  }

  static bool is_one(Handle given) { return given != nullptr && header_of(given)->kind == Invalid; }

  static Self& from(Handle given, cl_int otherwise = Invalid) {
    require(is_one(given), otherwise);
    return static_cast<Self&>(*header_of(given));
  }

  [[nodiscard]] Handle handle() { return reinterpret_cast<Handle>(static_cast<handle_header*>(this)); }

  static cl_int retain(Handle given) {
    if (!is_one(given)) return Invalid;
    intrusive_ptr_add_ref(&from(given));
    return CL_SUCCESS;
  }

  static cl_int release(Handle given) {
    if (!is_one(given)) return Invalid;
    const callbacks_expected releasing;
    intrusive_ptr_release(&from(given));
    return CL_SUCCESS;
  }

  friend void intrusive_ptr_add_ref(Self* held) { ++held->references; }
  friend void intrusive_ptr_release(Self* held) {
    if (--held->references == 0 && !detail::is_cut_off()) delete held;
  }

 private:
  static handle_header* header_of(Handle given) { return reinterpret_cast<handle_header*>(given); }
};

/// Gives the reference to the program, as a handle that it must release.
template <typename Object>
typename Object::handle_type hand_over(ref<Object> made) {
  return made.detach()->handle();
}

}  // namespace clmux::icd
