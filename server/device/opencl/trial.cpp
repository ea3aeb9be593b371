#include "server/device/opencl/trial.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "server/device/child_process.hpp"
#include "server/device/opencl/discovery.hpp"

namespace clmux::server {
namespace {

using common::descriptor;
using common::error_code;
using common::result;

result<> launch(const open_device& device) {
  // No cache may serve it, or the driver would leave out the steps that are on trial.
  const auto expected = static_cast<cl_ulong>(std::chrono::system_clock::now().time_since_epoch().count());
  const std::string source = fmt::format("kernel void trial(global ulong* out) {{ *out = {}UL; }}", expected);
  cl_int status = CL_SUCCESS;
  const cl::Program program{device.context, source, false, &status};
  if (status == CL_SUCCESS) status = program.build({device.device});
  if (status != CL_SUCCESS) return fail_driver("build it", status);

  cl_ulong found = 0;
  cl::Kernel kernel{program, "trial", &status};
  if (status != CL_SUCCESS) return fail_driver("create it", status);
  const cl::Buffer out{device.context, CL_MEM_WRITE_ONLY, sizeof found, nullptr, &status};
  if (status != CL_SUCCESS) return fail_driver("create its buffer", status);
  const cl::CommandQueue queue{device.context, device.device, 0, &status};
  if (status == CL_SUCCESS) status = kernel.setArg(0, out);
  if (status == CL_SUCCESS) status = queue.enqueueNDRangeKernel(kernel, cl::NullRange, cl::NDRange{1});
  if (status == CL_SUCCESS) status = queue.enqueueReadBuffer(out, CL_TRUE, 0, sizeof found, &found);
  if (status != CL_SUCCESS) return fail_driver("run it", status);
  if (found != expected) return common::fail(error_code::runtime, "its result is wrong");
  return {};
}

}  // namespace

result<> run_trial(const v1::Device& device, const std::filesystem::path& records, const std::string& circumstances,
                   const std::function<result<>()>& prepare) {
  if (!device.has_compiler() || device.type() == v1::DEVICE_TYPE_ACCELERATOR) return {};
  const std::size_t digest = std::hash<std::string>{}(fmt::format(
      "{}\n{}\n{}\n{}", device.platform().version(), device.name(), device.driver_version(), circumstances));
  const std::filesystem::path record = records / fmt::format("trial-{:016x}", digest);
  if (::access(record.c_str(), F_OK) == 0) return {};

  const result<> passed = in_child_process([&] {
    return prepare().and_then([&] { return open_listed_device(device); }).and_then(launch).map([&] {
      const descriptor made{::open(record.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR)};
    });
  });
  if (passed) return {};
  return common::fail(error_code::runtime, "a trial kernel failed on '{}': {}", common::printable(device.name()),
                      passed.error().message);
}

}  // namespace clmux::server
