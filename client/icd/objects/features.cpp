#include "client/icd/objects/features.hpp"

#include <algorithm>
#include <cstring>
#include <sstream>

#include "common/protocol/device_info.hpp"

namespace clmux::icd {
namespace {

using name_list = std::vector<cl_name_version>;

/// Extensions that affect only what a kernel or its build options may say. A name that ends with `_` stands for all
/// that start with it.
constexpr std::string_view source_extensions[] = {"cl_amd_fp64",
                                                  "cl_amd_media_ops",
                                                  "cl_amd_media_ops2",
                                                  "cl_amd_popcnt",
                                                  "cl_amd_printf",
                                                  "cl_amd_vec3",
                                                  "cl_arm_core_id",
                                                  "cl_arm_integer_dot_product_",
                                                  "cl_ext_atomic_counters_",
                                                  "cl_intel_bfloat16_conversions",
                                                  "cl_intel_vec_len_hint",
                                                  "cl_khr_3d_image_writes",
                                                  "cl_khr_async_work_group_copy_fence",
                                                  "cl_khr_byte_addressable_store",
                                                  "cl_khr_depth_images",
                                                  "cl_khr_expect_assume",
                                                  "cl_khr_extended_async_copies",
                                                  "cl_khr_extended_bit_ops",
                                                  "cl_khr_fp16",
                                                  "cl_khr_fp64",
                                                  "cl_khr_global_int32_",
                                                  "cl_khr_int64_",
                                                  "cl_khr_local_int32_",
                                                  "cl_khr_select_fprounding_mode",
                                                  "cl_khr_spirv_extended_debug_info",
                                                  "cl_khr_spirv_linkonce_odr",
                                                  "cl_khr_spirv_no_integer_wrap_decoration",
                                                  "cl_khr_srgb_image_writes",
                                                  "cl_khr_work_group_uniform_arithmetic",
                                                  "cl_nv_compiler_options",
                                                  "cl_nv_pragma_unroll",
                                                  "cles_khr_"};

/// Likewise, for a device with `sub_groups`.
constexpr std::string_view sub_group_extensions[] = {"cl_intel_required_subgroup_size",
                                                     "cl_intel_spirv_subgroups",
                                                     "cl_intel_subgroup_local_block_io",
                                                     "cl_intel_subgroups",
                                                     "cl_intel_subgroups_",
                                                     "cl_khr_subgroup_ballot",
                                                     "cl_khr_subgroup_clustered_reduce",
                                                     "cl_khr_subgroup_extended_types",
                                                     "cl_khr_subgroup_non_uniform_",
                                                     "cl_khr_subgroup_rotate",
                                                     "cl_khr_subgroup_shuffle",
                                                     "cl_khr_subgroup_shuffle_relative",
                                                     "cl_khr_subgroups"};

bool is_passed_on(const v1::Device& info, std::string_view extension) {
  const auto covers = [&](std::string_view name) {
    return name.ends_with('_') ? extension.starts_with(name) : extension == name;
  };
  if (std::ranges::any_of(sub_group_extensions, covers)) return info.sub_groups();
  return std::ranges::any_of(source_extensions, covers) ||
         std::ranges::any_of(common::query_extensions, covers, &common::query_extension::name);
}

/// For a feature of OpenCL C 3.0 that the device has.
bool is_offered(const v1::Device& info, std::string_view feature) {
  if (feature == "__opencl_c_subgroups") return info.sub_groups();
  if (feature == "__opencl_c_program_scope_global_variables") return info.variables();
  return feature != "__opencl_c_device_enqueue" && feature != "__opencl_c_pipes";
}

std::string_view name_of(const cl_name_version& entry) {
  return {entry.name, ::strnlen(entry.name, sizeof entry.name)};
}

cl_name_version named(std::string_view name, cl_version version) {
  cl_name_version entry{version};
  name.copy(entry.name, sizeof entry.name - 1);
  return entry;
}

name_list list_answer(const v1::Device& info, cl_device_info query) {
  const auto found = info.answers().find(query);
  if (found == info.answers().end()) return {};
  name_list list(found->second.size() / sizeof(cl_name_version));
  found->second.copy(reinterpret_cast<char*>(list.data()), list.size() * sizeof(cl_name_version));
  return list;
}

std::string with_number(std::string version, std::string_view number) {
  const std::size_t at = version.find_first_of("0123456789");
  return at == std::string::npos ? "OpenCL " + std::string{number} : version.replace(at, number.size(), number);
}

bool is_version_2(const v1::Device& info) { return CL_VERSION_MAJOR(number_in(info.version())) == 2; }

/// The optional features of OpenCL C 3.0 that follow from an older device's other answers.
name_list implied_features(const v1::Device& info) {
  const bool has_images = common::number_of(info, CL_DEVICE_IMAGE_SUPPORT) != CL_FALSE;
  const bool is_full = text_answer(info, CL_DEVICE_PROFILE) == "FULL_PROFILE";
  name_list features;
  for (const auto& [name, is_there] :
       {std::pair{"__opencl_c_int64", is_full || common::has_extension(info, "cles_khr_int64")},
        {"__opencl_c_fp64", common::number_of(info, CL_DEVICE_DOUBLE_FP_CONFIG) != 0},
        {"__opencl_c_images", has_images},
        {"__opencl_c_3d_image_writes", has_images && common::has_extension(info, "cl_khr_3d_image_writes")},
        {"__opencl_c_read_write_images", common::number_of(info, CL_DEVICE_MAX_READ_WRITE_IMAGE_ARGS) != 0}}) {
    if (is_there) features.push_back(named(name, CL_MAKE_VERSION(3, 0, 0)));
  }
  return features;
}

/// The work-items that a GPU runs in step, where its vendor's extension tells.
std::uint64_t warp_size(const v1::Device& info) {
  for (const cl_device_info query : {CL_DEVICE_WAVEFRONT_WIDTH_AMD, CL_DEVICE_WARP_SIZE_NV}) {
    cl_uint size = 0;
    if (info.answers().contains(query)) info.answers().at(query).copy(reinterpret_cast<char*>(&size), sizeof size);
    if (size != 0) return size;
  }
  return 1;
}

}  // namespace

std::uint64_t usable_number(const v1::Device& info, cl_device_info query) {
  if (const std::uint64_t known = common::number_of(info, query); known != 0) return known;
  constexpr std::uint64_t least_atomics = CL_DEVICE_ATOMIC_ORDER_RELAXED | CL_DEVICE_ATOMIC_SCOPE_WORK_GROUP;
  switch (query) {
    case CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE: return warp_size(info);
    case CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES: return least_atomics;
    case CL_DEVICE_ATOMIC_FENCE_CAPABILITIES: return least_atomics | CL_DEVICE_ATOMIC_ORDER_ACQ_REL;
    default: return 0;
  }
}

cl_device_svm_capabilities svm_capabilities(const v1::Device& info) {
  // The worker has none of the program's ordinary memory.
  const std::uint64_t own = common::number_of(info, CL_DEVICE_SVM_CAPABILITIES);
  return info.shared_addresses() ? own & ~cl_device_svm_capabilities{CL_DEVICE_SVM_FINE_GRAIN_SYSTEM} : 0;
}

std::string options_for_driver(const v1::Device& info, std::string options) {
  constexpr std::string_view newest = "-cl-std=CL3.0";
  const std::size_t at = options.find(newest);
  if (at == std::string::npos || !is_version_2(info)) return options;
  const bool has_2 = CL_VERSION_MAJOR(number_in(text_answer(info, CL_DEVICE_OPENCL_C_VERSION))) == 2;
  options.replace(at, newest.size(), has_2 ? "-cl-std=CL2.0" : "-cl-std=CL1.2");
  for (const cl_name_version& feature : implied_features(info)) (options += " -D") += name_of(feature);
  return options;
}

name_list usable_extensions(const v1::Device& info) {
  std::vector<std::string_view> names;
  std::ranges::copy_if(info.extensions(), std::back_inserter(names),
                       [&](std::string_view name) { return is_passed_on(info, name); });
  if (common::has_extension(info, "cl_khr_icd")) names.emplace_back("cl_khr_icd");
  names.emplace_back("cl_khr_priority_hints");
  if (info.accepts_spirv()) names.emplace_back("cl_khr_il_program");
  if (info.shared_addresses()) names.emplace_back("cl_intel_unified_shared_memory");
  if (info.has_locations()) {
    names.insert(names.end(), {"cl_intel_create_buffer_with_properties", "cl_intel_mem_alloc_buffer_location"});
    if (common::has_extension(info, "cl_intel_mem_channel_property"))
      names.emplace_back("cl_intel_mem_channel_property");
  }

  const name_list versions = list_answer(info, CL_DEVICE_EXTENSIONS_WITH_VERSION);
  name_list usable;
  for (const std::string_view name : names) {
    const auto known = std::ranges::find(versions, name, name_of);
    // Its version 1.1 would let a kernel be given any pointer.
    const bool is_drivers = known != versions.end() && name != "cl_intel_unified_shared_memory";
    usable.push_back(named(name, is_drivers ? known->version : CL_MAKE_VERSION(1, 0, 0)));
  }
  return usable;
}

name_list usable_language_features(const v1::Device& info) {
  if (is_version_2(info)) return implied_features(info);
  name_list features = list_answer(info, CL_DEVICE_OPENCL_C_FEATURES);
  std::erase_if(features, [&](const cl_name_version& each) { return !is_offered(info, name_of(each)); });
  return features;
}

name_list usable_language_versions(const v1::Device& info) {
  name_list versions = list_answer(info, CL_DEVICE_OPENCL_C_ALL_VERSIONS);
  std::erase_if(versions, [](const cl_name_version& each) { return CL_VERSION_MAJOR(each.version) == 2; });
  if (!versions.empty() || !info.has_compiler()) return versions;
  for (const cl_version older : {CL_MAKE_VERSION(1, 0, 0), CL_MAKE_VERSION(1, 1, 0), CL_MAKE_VERSION(1, 2, 0)}) {
    if (older <= number_in(usable_language_version(info))) versions.push_back(named("OpenCL C", older));
  }
  if (is_version_2(info)) versions.push_back(named("OpenCL C", CL_MAKE_VERSION(3, 0, 0)));
  return versions;
}

name_list intermediate_languages(const v1::Device& info) {
  name_list languages;
  std::istringstream words{text_answer(info, CL_DEVICE_IL_VERSION)};
  for (std::string word; words >> word;) {
    if (word.starts_with("SPIR-V_")) languages.push_back(named("SPIR-V", number_in(word)));
  }
  return languages;
}

std::string usable_version(const v1::Device& info) {
  return CL_VERSION_MAJOR(number_in(info.version())) == 1 ? info.version() : as_opencl_3(info.version());
}

std::string usable_language_version(const v1::Device& info) {
  const std::string version = text_answer(info, CL_DEVICE_OPENCL_C_VERSION);
  return CL_VERSION_MAJOR(number_in(version)) == 2 ? with_number(version, "1.2") : version;
}

std::string as_opencl_3(const std::string& version) { return with_number(version, "3.0"); }

cl_version number_in(const std::string& version) {
  unsigned major = 0;
  unsigned minor = 0;
  char point = 0;
  std::istringstream{version.substr(std::min(version.find_first_of("0123456789"), version.size()))} >> major >> point >>
      minor;
  return CL_MAKE_VERSION(major, minor, 0);
}

std::string text_answer(const v1::Device& info, cl_device_info query) {
  const auto found = info.answers().find(query);
  return found != info.answers().end() ? found->second.substr(0, found->second.find('\0')) : "";
}

std::string names_in(const name_list& list) {
  std::string names;
  for (const cl_name_version& each : list) (names += names.empty() ? "" : " ") += name_of(each);
  return names;
}

}  // namespace clmux::icd
