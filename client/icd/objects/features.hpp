#pragma once

// Which of a device's versions, extensions and features work through clmux.

#include <string>
#include <string_view>
#include <vector>

#include "client/icd/opencl.hpp"
#include "clmux/v1/device.pb.h"

namespace clmux::icd {

std::vector<cl_name_version> usable_extensions(const v1::Device& info);
std::vector<cl_name_version> usable_language_features(const v1::Device& info);
std::vector<cl_name_version> usable_language_versions(const v1::Device& info);
std::vector<cl_name_version> intermediate_languages(const v1::Device& info);

/// The answer to a numeric query. A device that is too old to know the query has the least that OpenCL 3.0 allows.
std::uint64_t usable_number(const v1::Device& info, cl_device_info query);
cl_device_svm_capabilities svm_capabilities(const v1::Device& info);
/// A device of version 2.x is given OpenCL C 3.0 as the version that it has, with the macros of its features.
std::string options_for_driver(const v1::Device& info, std::string options);

/// CL_DEVICE_VERSION and CL_DEVICE_OPENCL_C_VERSION. Versions 2.x would promise features that clmux lacks.
std::string usable_version(const v1::Device& info);
std::string usable_language_version(const v1::Device& info);
/// A text such as "OpenCL 1.2 CUDA", with 3.0 for its number.
std::string as_opencl_3(const std::string& version);
/// The first "major.minor" in the text.
cl_version number_in(const std::string& version);

/// Empty if the driver gave no answer.
std::string text_answer(const v1::Device& info, cl_device_info query);
/// With a space between each two.
std::string names_in(const std::vector<cl_name_version>& list);

}  // namespace clmux::icd
