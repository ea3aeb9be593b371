#include "client/icd/objects/sampler.hpp"

#include <map>

#include "client/icd/entry.hpp"
#include "client/icd/objects/handle_set.hpp"
#include "common/protocol/images.hpp"

namespace clmux::icd {
namespace {

cl_sampler make_sampler(context& home, cl_bool normalized, cl_addressing_mode addressing, cl_filter_mode filter,
                        std::vector<cl_sampler_properties> properties) {
  require(home.target.number(CL_DEVICE_IMAGE_SUPPORT) != CL_FALSE, CL_INVALID_OPERATION);
  v1::Sampler modes;
  modes.set_normalized(normalized != CL_FALSE);
  modes.set_addressing(addressing);
  modes.set_filter(filter);
  const bool repeats = addressing == CL_ADDRESS_REPEAT || addressing == CL_ADDRESS_MIRRORED_REPEAT;
  require(normalized <= CL_TRUE && common::is_valid(modes) && (modes.normalized() || !repeats), CL_INVALID_VALUE);
  return hand_over(sampler::make(home, std::move(modes), std::move(properties)));
}

cl_sampler create_sampler(cl_context home, cl_bool normalized, cl_addressing_mode addressing, cl_filter_mode filter) {
  return make_sampler(context::from(home), normalized, addressing, filter, {});
}

cl_sampler create_sampler_with_properties(cl_context handle, const cl_sampler_properties* list) {
  context& home = context::from(handle);
  std::map<cl_sampler_properties, cl_uint> values{{CL_SAMPLER_NORMALIZED_COORDS, CL_TRUE},
                                                  {CL_SAMPLER_ADDRESSING_MODE, CL_ADDRESS_CLAMP},
                                                  {CL_SAMPLER_FILTER_MODE, CL_FILTER_NEAREST}};
  auto properties = read_properties(list, CL_INVALID_VALUE, [&](auto name, auto value) {
    return !values.insert_or_assign(name, static_cast<cl_uint>(value)).second;
  });
  return make_sampler(home, values[CL_SAMPLER_NORMALIZED_COORDS], values[CL_SAMPLER_ADDRESSING_MODE],
                      values[CL_SAMPLER_FILTER_MODE], std::move(properties));
}

answer sampler_info(cl_sampler handle, cl_sampler_info name) {
  const sampler& asked = sampler::from(handle);
  switch (name) {
    case CL_SAMPLER_REFERENCE_COUNT: return answer::of<cl_uint>(asked.references);
    case CL_SAMPLER_CONTEXT: return answer::of<cl_context>(asked.owner->handle());
    case CL_SAMPLER_NORMALIZED_COORDS: return answer::of<cl_bool>(asked.modes.normalized() ? CL_TRUE : CL_FALSE);
    case CL_SAMPLER_ADDRESSING_MODE: return answer::of<cl_addressing_mode>(asked.modes.addressing());
    case CL_SAMPLER_FILTER_MODE: return answer::of<cl_filter_mode>(asked.modes.filter());
    case CL_SAMPLER_PROPERTIES: return answer::list(asked.properties);
    default: throw refusal{CL_INVALID_VALUE};
  }
}

}  // namespace

const sampler* sampler::find(cl_sampler given) {
  return handle_set<cl_sampler>::get().contains(given) ? &from(given) : nullptr;
}

sampler::sampler(context& home, v1::Sampler chosen, std::vector<cl_sampler_properties> given)
    : owner{&home}, modes{std::move(chosen)}, properties{std::move(given)} {
  handle_set<cl_sampler>::get().add(handle());
}

sampler::~sampler() { handle_set<cl_sampler>::get().remove(handle()); }

void add_sampler_entries(cl_icd_dispatch& table) {
  table.clCreateSampler = entry<create_sampler>;
  table.clCreateSamplerWithProperties = entry<create_sampler_with_properties>;
  table.clRetainSampler = sampler::retain;
  table.clReleaseSampler = sampler::release;
  table.clGetSamplerInfo = entry<sampler_info>;
}

}  // namespace clmux::icd
