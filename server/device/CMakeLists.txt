# What both back ends are built on.
add_library(clmux_lanes STATIC batch_lane.cpp driver.cpp feeder.cpp output_capture.cpp)
target_link_libraries(clmux_lanes PUBLIC clmux_common clmux_compilation clmux_supervision)

# It needs nothing of CUDA's to build, and is tested against a fake driver.
add_library(clmux_cuda STATIC
  cuda/api.cpp
  cuda/context.cpp
  cuda/cuda_driver.cpp
  cuda/graph.cpp
  cuda/kernel_calls.cpp
  cuda/module.cpp
  cuda/ptx/edit.cpp
  cuda/ptx/item_editor.cpp
  cuda/ptx/outline.cpp
  cuda/ptx/tokens.cpp
  cuda/sequence_cache.cpp
  cuda/slab_pool.cpp
  cuda/slab_source.cpp
  cuda/stream_lane.cpp)
set_target_properties(clmux_cuda PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(clmux_cuda PUBLIC clmux_lanes PRIVATE ${CMAKE_DL_LIBS})

add_library(clmux_device STATIC
  backends.cpp
  child_process.cpp
  opencl/arguments.cpp
  opencl/discovery.cpp
  opencl/enqueue.cpp
  opencl/include_tree.cpp
  opencl/intel_placement.cpp
  opencl/lanes.cpp
  opencl/machine_code.cpp
  opencl/memory_pool.cpp
  opencl/opencl_driver.cpp
  opencl/program_access.cpp
  opencl/program_builder.cpp
  opencl/queue_lane.cpp
  opencl/signatures.cpp
  opencl/source_probes.cpp
  opencl/trial.cpp
  self_test.cpp)
# On its own, so that a test's worker can link another in its place.
set_source_files_properties(backends.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(clmux_device PROPERTIES UNITY_BUILD_BATCH_SIZE 9)
target_link_libraries(clmux_device PUBLIC clmux_lanes PRIVATE clmux_cuda OpenCL::OpenCL)
