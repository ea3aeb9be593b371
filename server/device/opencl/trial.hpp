#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "clmux/v1/device.pb.h"
#include "common/base/result.hpp"

namespace clmux::server {

/// Builds and runs one kernel, since a driver that lacks a file may show it only at the first launch, by aborting.
/// That happens in a child process, which calls `prepare` first, so no thread may be running and no driver loaded.
///
/// A success is recorded in the directory `records`, and stands until the driver or the `circumstances` change.
/// A device with no compiler passes, and so does a board, whose image the kernel would replace.
common::result<> run_trial(const v1::Device& device, const std::filesystem::path& records,
                           const std::string& circumstances, const std::function<common::result<>()>& prepare);

}  // namespace clmux::server
