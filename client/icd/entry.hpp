#pragma once

// Entry points are written as functions that throw `refusal`. These give them OpenCL's signatures.

#include <algorithm>
#include <cstring>
#include <map>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "client/icd/opencl.hpp"

namespace clmux::icd {

template <typename Action>
cl_int status_of(Action action) noexcept {
  try {
    action();
    return CL_SUCCESS;
  } catch (const refusal& refused) {
    return refused.status;
  } catch (const std::bad_alloc&) {
    return CL_OUT_OF_HOST_MEMORY;
  } catch (const std::exception&) {
    return CL_OUT_OF_RESOURCES;
  }
}

/// The value of one clGet...Info query.
class answer {
 public:
  /// `Value` is named, since its size is part of the contract.
  template <typename Value>
  static answer of(const std::type_identity_t<Value>& value) {
    return bytes({reinterpret_cast<const char*>(&value), sizeof(Value)});  // NOLINT(bugprone-sizeof-expression)
  }
  template <typename Value>
  static answer list(const std::vector<Value>& values) {
    return bytes({reinterpret_cast<const char*>(values.data()), std::span{values}.size_bytes()});
  }
  static answer text(std::string_view value) { return bytes(std::string{value} + '\0'); }
  static answer bytes(std::string_view value) { return answer{std::string{value}}; }

  void deliver(std::size_t room, void* into, std::size_t* size) const {
    require(into == nullptr || room >= m_bytes.size(), CL_INVALID_VALUE);
    if (into != nullptr) std::memcpy(into, m_bytes.data(), m_bytes.size());
    if (size != nullptr) *size = m_bytes.size();
  }

 private:
  explicit answer(std::string encoded) : m_bytes{std::move(encoded)} {}

  std::string m_bytes;
};

template <auto Function, typename Signature = decltype(Function)>
struct adapted;

/// One that returns a handle or a pointer gains the parameter for its status.
template <auto Function, typename Made, typename... Args>
struct adapted<Function, Made* (*)(Args...)> {
  static Made* call(Args... args, cl_int* error) {
    Made* made = nullptr;
    const cl_int status = status_of([&] { made = Function(args...); });
    if (error != nullptr) *error = status;
    return made;
  }
};

/// One that returns nothing returns its status.
template <auto Function, typename... Args>
struct adapted<Function, void (*)(Args...)> {
  static cl_int call(Args... args) {
    return status_of([&] { Function(args...); });
  }
};

/// One that returns an answer gains the three parameters for it.
template <auto Function, typename... Args>
struct adapted<Function, answer (*)(Args...)> {
  static cl_int call(Args... args, std::size_t room, void* into, std::size_t* size) {
    return status_of([&] { Function(args...).deliver(room, into, size); });
  }
};

template <auto Function>
inline constexpr auto entry = &adapted<Function>::call;

/// A list that the program gives as a count and a pointer, either both or neither.
template <typename Element>
std::span<const Element> given_list(cl_uint count, const Element* first, cl_int otherwise = CL_INVALID_VALUE) {
  require((count == 0) == (first == nullptr), otherwise);
  return {first, count};
}

/// Gives the program as many as it has room for, and the count of all.
template <typename Element>
void deliver_list(const std::vector<Element>& all, cl_uint room, Element* into, cl_uint* count) {
  require(room != 0 || into == nullptr, CL_INVALID_VALUE);
  if (into != nullptr) std::copy_n(all.begin(), std::min<std::size_t>(room, all.size()), into);
  if (count != nullptr) *count = static_cast<cl_uint>(all.size());
}

/// Has `accept(name, value)` judge each property. Returns the list with its final 0, or nothing if it is null.
template <typename Word, typename Accept>
std::vector<Word> read_properties(const Word* list, cl_int if_refused, Accept accept) {
  if (list == nullptr) return {};
  const Word* end = list;
  for (; *end != 0; end += 2) {
    for (const Word* earlier = list; earlier != end; earlier += 2) require(*earlier != *end, if_refused);
    require(accept(end[0], end[1]), if_refused);
  }
  return {list, end + 1};
}

// Each of these fills the slots of one file's entry points.

void add_platform_entries(cl_icd_dispatch& table);
void add_device_entries(cl_icd_dispatch& table);
void add_context_entries(cl_icd_dispatch& table);
void add_queue_entries(cl_icd_dispatch& table);
void add_event_entries(cl_icd_dispatch& table);
void add_memory_entries(cl_icd_dispatch& table);
void add_buffer_entries(cl_icd_dispatch& table);
void add_buffer_command_entries(cl_icd_dispatch& table);
void add_image_entries(cl_icd_dispatch& table);
void add_image_command_entries(cl_icd_dispatch& table);
void add_mapping_entries(cl_icd_dispatch& table);
void add_sampler_entries(cl_icd_dispatch& table);
void add_program_entries(cl_icd_dispatch& table);
void add_build_entries(cl_icd_dispatch& table);
void add_kernel_entries(cl_icd_dispatch& table);
void add_sub_group_entries(cl_icd_dispatch& table);
void add_launch_entries(cl_icd_dispatch& table);
void add_allocation_entries(cl_icd_dispatch& table);
void add_kernel_pointer_entries(cl_icd_dispatch& table);
void add_pointer_command_entries(cl_icd_dispatch& table);

/// Extensions' entry points, which have no slots.
class function_table {
 public:
  /// `Pointer` is named, so that the signature is checked.
  template <typename Pointer>
  void add(std::string_view name, std::type_identity_t<Pointer> function) {
    m_functions.emplace(name, reinterpret_cast<void*>(function));
  }
  /// Null if there is none.
  [[nodiscard]] void* find(std::string_view name) const {
    const auto found = m_functions.find(name);
    return found != m_functions.end() ? found->second : nullptr;
  }

 private:
  std::map<std::string_view, void*> m_functions;
};

void add_allocation_functions(function_table& table);
void add_kernel_pointer_functions(function_table& table);
void add_pointer_command_functions(function_table& table);
void add_variable_functions(function_table& table);

}  // namespace clmux::icd
