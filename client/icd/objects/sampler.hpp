#pragma once

#include "client/icd/objects/context.hpp"

namespace clmux::icd {

/// It is only a value, which each launch carries.
class sampler : public object<sampler, cl_sampler, CL_INVALID_SAMPLER> {
 public:
  /// Null unless it is a sampler now. It may be any bytes at all.
  static const sampler* find(cl_sampler given);

  sampler(context& home, v1::Sampler chosen, std::vector<cl_sampler_properties> given);
  sampler(const sampler&) = delete;
  sampler& operator=(const sampler&) = delete;
  ~sampler();

  const ref<context> owner;
  const v1::Sampler modes;
  const std::vector<cl_sampler_properties> properties;
};

}  // namespace clmux::icd
