#pragma once

// OpenCL's types and constants, for this directory alone. Nothing here calls an OpenCL library.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>

namespace clmux::icd {

/// Thrown to make an entry point return this error.
struct refusal {
  cl_int status;
};

inline void require(bool condition, cl_int otherwise) {
  if (!condition) throw refusal{otherwise};
}

const cl_icd_dispatch& dispatch_table();

}  // namespace clmux::icd
