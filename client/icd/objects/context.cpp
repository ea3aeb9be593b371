#include "client/icd/objects/context.hpp"

#include <cstdio>

#include "client/icd/entry.hpp"
#include "common/base/text.hpp"

namespace clmux::icd {
namespace {

/// A program may try the same thing without end, so a text is not said twice in a row.
void print_once(const std::string& text) {
  static std::atomic<std::size_t> latest;
  if (const std::size_t digest = std::hash<std::string>{}(text); latest.exchange(digest) != digest)
    std::fputs(("clmux: " + text + '\n').c_str(), stderr);
}

struct context_terms {
  context_terms(const cl_context_properties* list, context::listener listener, void* data)
      : notify{listener}, user_data{data} {
    properties = read_properties(list, CL_INVALID_PROPERTY, [&](auto name, auto value) {
      if (name != CL_CONTEXT_PLATFORM) return name == CL_CONTEXT_INTEROP_USER_SYNC;
      const auto named = std::ranges::find(platform::all(), reinterpret_cast<cl_platform_id>(value), &platform::handle);
      require(named != platform::all().end(), CL_INVALID_PLATFORM);
      candidates = {*named};
      return true;
    });
    require(notify != nullptr || user_data == nullptr, CL_INVALID_VALUE);
  }

  cl_context create(device& target) {
    ref<context> made = context::make(target, std::move(properties), notify, user_data);
    made->attached(CL_DEVICE_NOT_AVAILABLE);
    return hand_over(std::move(made));
  }

  context::listener notify;
  void* user_data;
  std::vector<platform*> candidates = platform::all();
  std::vector<cl_context_properties> properties;
};

cl_context create_context(const cl_context_properties* properties, cl_uint count, const cl_device_id* devices,
                          context::listener notify, void* user_data) {
  context_terms terms{properties, notify, user_data};
  require(!given_list(count, devices).empty(), CL_INVALID_VALUE);
  device& target = device::from(devices[0]);
  require(std::count(devices, devices + count, devices[0]) == count &&
              std::ranges::count(terms.candidates, &target.owner) != 0,
          CL_INVALID_DEVICE);
  return terms.create(target);
}

cl_context create_context_from_type(const cl_context_properties* properties, cl_device_type type,
                                    context::listener notify, void* user_data) {
  context_terms terms{properties, notify, user_data};
  for (platform* candidate : terms.candidates) {
    if (candidate->target.is_of_type(type)) return terms.create(candidate->target);
  }
  throw refusal{CL_DEVICE_NOT_FOUND};
}

answer context_info(cl_context handle, cl_context_info name) {
  const context& asked = context::from(handle);
  switch (name) {
    case CL_CONTEXT_REFERENCE_COUNT: return answer::of<cl_uint>(asked.references);
    case CL_CONTEXT_NUM_DEVICES: return answer::of<cl_uint>(1);
    case CL_CONTEXT_DEVICES: return answer::of<cl_device_id>(asked.target.handle());
    case CL_CONTEXT_PROPERTIES: return answer::list(asked.properties);
    default: throw refusal{CL_INVALID_VALUE};
  }
}

void on_context_destruction(cl_context handle, destructor_callbacks<cl_context>::function notify, void* user_data) {
  context::from(handle).on_destruction.add(notify, user_data);
}

}  // namespace

detail::runtime& process() {
  if (!detail::is_cut_off()) return detail::runtime::get();
  print_once("this process was forked after its parent had made a context: fork before that, or exec in the child");
  throw refusal{CL_OUT_OF_RESOURCES};
}

std::shared_ptr<detail::link> context::attached(cl_int otherwise) {
  process();
  return value_or_refuse(target.way.attached(), otherwise);
}

void context::require_own(std::span<const cl_device_id> devices) const {
  for (cl_device_id each : devices) require(each == target.handle(), CL_INVALID_DEVICE);
}

void context::report(const common::error& failure) const {
  const std::string text = common::printable(failure.message);
  if (m_notify == nullptr) return print_once(text);
  m_notify(text.c_str(), nullptr, 0, m_user_data);
}

void add_context_entries(cl_icd_dispatch& table) {
  table.clCreateContext = entry<create_context>;
  table.clCreateContextFromType = entry<create_context_from_type>;
  table.clRetainContext = context::retain;
  table.clReleaseContext = context::release;
  table.clGetContextInfo = entry<context_info>;
  table.clSetContextDestructorCallback = entry<on_context_destruction>;
}

}  // namespace clmux::icd
