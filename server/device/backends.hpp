#pragma once

// The only code that knows both back ends.

#include <filesystem>

#include "server/device/driver.hpp"

namespace clmux::server {

/// Sets the environment variables that drivers read as they load, unless they are set already. Call it before any
/// thread starts.
void prepare_driver_environment();
/// The same, for a process that only builds or tests. With one hardware queue, its context opens and closes sooner.
void prepare_for_one_queue();

/// The devices that the ICD loader offers, each with what its best back end can do. No context is created.
v1::DeviceList list_devices();

struct backend_choice {
  internal::ChosenBackend chosen;
  /// The device as a context describes it, if the back end will have no OpenCL context to ask.
  v1::Device device;
};

/// Where and how tests of a driver are made: see `run_trial`.
struct test_site {
  std::filesystem::path records;
  std::string circumstances;
  std::function<common::result<>()> prepare;
};

/// CUDA is chosen only once it has passed `compare_back_ends`, which runs in a child process unless a pass is on
/// record. It fails only if the settings demand a back end that cannot serve. No thread may be running, and no driver
/// loaded.
common::result<backend_choice> choose_backend(const internal::Start& settings, const test_site& site);

common::result<std::unique_ptr<driver>> open_driver(const internal::Start& settings, const backend_choice& choice);
/// For a process that only builds.
common::result<std::unique_ptr<driver>> open_compiler(const internal::Start& settings);

}  // namespace clmux::server
