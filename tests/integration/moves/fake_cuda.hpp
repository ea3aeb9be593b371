#pragma once

// How a test steers fake_cuda_worker, whose "CUDA" cannot run kernels that take images or are called
// `lacking...`, nor any of a program that has variables.
namespace clmux::test::fake_cuda {

/// If it is set, the device is discrete. Its memory then comes from the real `slab_pool`, over a fake of CUDA's calls.
inline constexpr const char* memory_variable = "CLMUX_FAKE_CUDA_MEMORY";
/// Names a directory, in which these files may be.
inline constexpr const char* directory_variable = "CLMUX_FAKE_CUDA_DIR";
/// While it exists, an OpenCL worker does not become ready.
inline constexpr const char* delay_opencl = "delay-opencl";
/// An OpenCL worker fails to start.
inline constexpr const char* break_opencl = "break-opencl";
/// "auto" means OpenCL, as after a failed self-test.
inline constexpr const char* break_cuda = "break-cuda";
/// Memory that an earlier worker made cannot be imported.
inline constexpr const char* break_import = "break-import";

}  // namespace clmux::test::fake_cuda
