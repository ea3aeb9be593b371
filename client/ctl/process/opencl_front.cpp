#include "client/ctl/process/opencl_front.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "client/ctl/admin.hpp"
#include "common/base/text.hpp"
#include "common/os/program_path.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/device_filter.hpp"

namespace clmux::ctl {

common::result<> offer_only_clmux() {
  const std::string driver = common::beside_this_program(CLMUX_ICD_PATH);
  if (::access(driver.c_str(), R_OK) != 0)
    return common::fail(common::error_code::runtime, "cannot read {}: install clmux again", common::printable(driver));
  // Many programs fall back to the host in silence.
  const auto listed = ask_for_devices();
  if (!listed) return common::pass_on(listed);
  const auto is_visible = [](const v1::Device& device) { return common::matches_any(device, common::device_filter()); };
  if (listed->devices().empty())
    return common::fail(common::error_code::runtime, "the daemon has no device: see `clmuxctl doctor`");
  if (std::ranges::none_of(listed->devices(), is_visible)) {
    return common::fail(common::error_code::runtime,
                        "no device matches CLMUX_DEVICE={}: choose from `clmuxctl devices`",
                        common::printable(common::device_filter()));
  }
  // ocl-icd takes a library in the first. Khronos's loader finds no directory there, and takes the second.
  ::setenv("OCL_ICD_VENDORS", driver.c_str(), 1);
  ::setenv("OCL_ICD_FILENAMES", driver.c_str(), 1);
  ::setenv("SYCL_DEVICE_ALLOWLIST", common::sycl_device_allowlist, 0);
  return {};
}

}  // namespace clmux::ctl
