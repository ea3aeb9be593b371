#pragma once

// How a test steers fake_cuda_worker, whose "CUDA" cannot run kernels that take images or are called
// `lacking...`, nor any of a program that has variables.
namespace clmux::test::fake_cuda {

/// Names a directory, in which these files may be.
inline constexpr const char* directory_variable = "CLMUX_FAKE_CUDA_DIR";
/// While it exists, an OpenCL worker does not become ready.
inline constexpr const char* delay_opencl = "delay-opencl";
/// An OpenCL worker fails to start.
inline constexpr const char* break_opencl = "break-opencl";
/// "auto" means OpenCL, as after a failed self-test.
inline constexpr const char* break_cuda = "break-cuda";

}  // namespace clmux::test::fake_cuda
