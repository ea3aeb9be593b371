#pragma once

#include <span>

#include "client/core/commands/reachable_memory.hpp"
#include "client/core/graph/waiting.hpp"
#include "client/core/memory/allocation_map.hpp"
#include "client/icd/objects/mapping_set.hpp"
#include "client/icd/objects/platform.hpp"

namespace clmux::icd {

/// The process's runtime. Throws if `is_cut_off`.
detail::runtime& process();

/// What clGetMemAllocInfoINTEL says of an allocation. To that, SVM is of an unknown type.
struct allocation_traits {
  cl_unified_shared_memory_type_intel type = CL_MEM_TYPE_UNKNOWN_INTEL;
  cl_mem_alloc_flags_intel flags = 0;
  cl_device_id device = nullptr;
  /// Null unless it lives on a discrete device.
  std::shared_ptr<mapping_set> mappings;
};

/// All of a process's contexts on one device share its session.
class context : public object<context, cl_context, CL_INVALID_CONTEXT> {
 public:
  using listener = void(CL_CALLBACK*)(const char*, const void*, std::size_t, void*);

  context(device& chosen, std::vector<cl_context_properties> given, listener notify, void* user_data)
      : target{chosen}, properties{std::move(given)}, m_notify{notify}, m_user_data{user_data} {}

  /// The session, which is a new one if the last has lost its worker.
  std::shared_ptr<detail::link> attached(cl_int otherwise = CL_OUT_OF_RESOURCES);
  /// Throws unless each is this context's.
  void require_own(std::span<const cl_device_id> devices) const;

  /// Gives the error's text, which a status code cannot carry, to the program's callback, or else to the standard
  /// error.
  void report(const common::error& failure) const;

  template <typename Value>
  Value value_or_refuse(common::result<Value>&& outcome, cl_int status = CL_OUT_OF_RESOURCES) const {
    if (!outcome) {
      report(outcome.error());
      throw refusal{status};
    }
    if constexpr (!std::is_void_v<Value>) return std::move(*outcome);
  }

  device& target;
  const std::vector<cl_context_properties> properties;
  destructor_callbacks<cl_context> on_destruction{handle()};
  const std::shared_ptr<detail::refusal_log> refusals = std::make_shared<detail::refusal_log>();
  /// Its SVM and USM. Launches keep them too.
  const std::shared_ptr<detail::allocation_map<allocation_traits>> allocations =
      std::make_shared<detail::allocation_map<allocation_traits>>();
  detail::reachable_memory reachable;

 private:
  listener m_notify;
  void* m_user_data;
};

}  // namespace clmux::icd
