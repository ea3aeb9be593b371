// Building, compiling and linking. Each is one request that holds all of its code, so the worker keeps no objects
// between them, and another can do the same again. Each returns only when it has ended, after calling its callback.

#include "client/core/commands/includes.hpp"
#include "client/icd/entry.hpp"
#include "client/icd/objects/features.hpp"
#include "client/icd/objects/program.hpp"

namespace clmux::icd {
namespace {

using build_listener = void(CL_CALLBACK*)(cl_program, void*);
using common::error_code;

/// The errors of one of the three.
struct step_errors {
  cl_int failure;
  cl_int bad_options;
};

constexpr step_errors building{CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BUILD_OPTIONS};
constexpr step_errors compiling{CL_COMPILE_PROGRAM_FAILURE, CL_INVALID_COMPILER_OPTIONS};
constexpr step_errors linking{CL_LINK_PROGRAM_FAILURE, CL_INVALID_LINKER_OPTIONS};

/// What all three are given.
struct build_terms {
  build_terms(const context& home, cl_uint count, const cl_device_id* devices, const char* given,
              build_listener listener, void* data)
      : has_options{given != nullptr}, options{has_options ? given : ""}, notify{listener}, user_data{data} {
    home.require_own(given_list(count, devices));
    require(notify != nullptr || user_data == nullptr, CL_INVALID_VALUE);
  }

  bool has_options;
  std::string options;
  build_listener notify;
  void* user_data;
};

cl_int build_status_for(const context& home, const common::error& failure, const step_errors& errors) {
  for (const step_errors& any : {building, compiling, linking}) {
    if (failure.driver_status == any.bad_options) return errors.bad_options;
  }
  if (failure.code == error_code::build) return errors.failure;
  home.report(failure);
  return failure.code == error_code::feature_not_supported ? errors.failure : CL_OUT_OF_RESOURCES;
}

cl_int run_step(const ref<program>& subject, const build_terms& terms, common::result<v1::BuildRequest> request,
                bool partial, const step_errors& errors) {
  const std::shared_ptr<detail::link> through = subject->owner->attached();
  if (request) request->set_partial(partial);
  subject->begin_build(terms.has_options ? std::optional{terms.options} : std::nullopt);
  const auto built =
      request.and_then([&](const v1::BuildRequest& recipe) { return detail::program::build(through, recipe); });
  if (built) {
    subject->end_build({.status = CL_BUILD_SUCCESS,
                        .log = (*built)->log(),
                        .recipe = std::make_shared<const v1::BuildRequest>(std::move(*request)),
                        .type = (*built)->binary_type(),
                        .code = partial ? nullptr : *built});
  } else {
    subject->end_build({.status = CL_BUILD_ERROR, .log = built.error().message});
  }
  const cl_int status = built ? CL_SUCCESS : build_status_for(*subject->owner, built.error(), errors);
  if (terms.notify != nullptr && status != CL_INVALID_LINKER_OPTIONS) terms.notify(subject->handle(), terms.user_data);
  return status;
}

common::result<v1::BuildRequest> request_for(const program& subject, const std::string& options,
                                             std::span<const detail::embedded_header> headers) {
  require(subject.owner->target.info.has_compiler(), CL_COMPILER_NOT_AVAILABLE);
  if (subject.made_from == program::origin::source)
    return detail::make_source_request(subject.text, options_for_driver(subject.owner->target.info, options), headers);
  require(subject.made_from == program::origin::spirv, CL_INVALID_OPERATION);
  v1::BuildRequest request = subject.spirv_request();
  request.set_options(options);
  return request;
}

/// A binary keeps the options that it was made with, unless they made a library.
v1::BuildRequest request_for_binary(const program& subject) {
  v1::BuildRequest request = *subject.current().recipe;
  if (request.partial()) request.clear_keeps_type();
  if (request.partial() && request.format() == v1::BuildRequest::FORMAT_LINKED) request.clear_options();
  return request;
}

void build_program(cl_program handle, cl_uint count, const cl_device_id* devices, const char* options,
                   build_listener notify, void* user_data) {
  const ref<program> subject{&program::from(handle)};
  const build_terms terms{*subject->owner, count, devices, options, notify, user_data};
  auto request = subject->made_from == program::origin::binary ? request_for_binary(*subject)
                                                               : request_for(*subject, terms.options, {});
  const cl_int status = run_step(subject, terms, std::move(request), false, building);
  require(status == CL_SUCCESS, status);
}

void compile_program(cl_program handle, cl_uint count, const cl_device_id* devices, const char* options,
                     cl_uint header_count, const cl_program* headers, const char** names, build_listener notify,
                     void* user_data) {
  const ref<program> subject{&program::from(handle)};
  const build_terms terms{*subject->owner, count, devices, options, notify, user_data};
  given_list(header_count, headers);
  std::vector<detail::embedded_header> embedded;
  for (const char* name : given_list(header_count, names)) {
    require(name != nullptr, CL_INVALID_VALUE);
    embedded.push_back({name, program::from(headers[embedded.size()]).text});
  }
  const cl_int status = run_step(subject, terms, request_for(*subject, terms.options, embedded), true, compiling);
  require(status == CL_SUCCESS, status);
}

/// A library stands for its objects.
v1::BuildRequest request_to_link(std::span<const cl_program> inputs, const std::string& options) {
  v1::BuildRequest request;
  request.set_format(v1::BuildRequest::FORMAT_LINKED);
  request.set_options(options);
  for (cl_program handle : inputs) {
    const program::state input = program::from(handle).current();
    require(input.recipe && input.recipe->partial() && input.status != CL_BUILD_IN_PROGRESS, CL_INVALID_OPERATION);
    if (input.recipe->format() == v1::BuildRequest::FORMAT_LINKED) {
      request.mutable_inputs()->MergeFrom(input.recipe->inputs());
    } else {
      *request.add_inputs() = *input.recipe;
    }
  }
  return request;
}

/// A link that has failed still gives a program, for its log.
cl_program link_program(cl_context handle, cl_uint count, const cl_device_id* devices, const char* options,
                        cl_uint input_count, const cl_program* inputs, build_listener notify, void* user_data,
                        cl_int* error) {
  cl_program made = nullptr;
  const cl_int status = status_of([&] {
    context& home = context::from(handle);
    const build_terms terms{home, count, devices, options, notify, user_data};
    require(!given_list(input_count, inputs).empty(), CL_INVALID_VALUE);
    require(home.target.number(CL_DEVICE_LINKER_AVAILABLE) != CL_FALSE, CL_LINKER_NOT_AVAILABLE);
    const bool is_library = terms.options.find("-create-library") != std::string::npos;
    ref<program> linked = program::make(home, program::origin::link, std::string{});
    const cl_int outcome =
        run_step(linked, terms, request_to_link({inputs, input_count}, terms.options), is_library, linking);
    if (outcome == CL_SUCCESS || outcome == CL_LINK_PROGRAM_FAILURE) made = hand_over(std::move(linked));
    require(outcome == CL_SUCCESS, outcome);
  });
  if (error != nullptr) *error = status;
  return made;
}

}  // namespace

void add_build_entries(cl_icd_dispatch& table) {
  table.clBuildProgram = entry<build_program>;
  table.clCompileProgram = entry<compile_program>;
  table.clLinkProgram = link_program;
}

}  // namespace clmux::icd
