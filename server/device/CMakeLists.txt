add_library(clmux_device STATIC
  opencl/arguments.cpp
  opencl/batch_lane.cpp
  opencl/discovery.cpp
  opencl/driver.cpp
  opencl/enqueue.cpp
  opencl/feeder.cpp
  opencl/include_tree.cpp
  opencl/intel_placement.cpp
  opencl/lanes.cpp
  opencl/machine_code.cpp
  opencl/memory_pool.cpp
  opencl/output_capture.cpp
  opencl/program_builder.cpp
  opencl/signatures.cpp
  opencl/source_probes.cpp
  opencl/trial.cpp)
target_link_libraries(clmux_device PUBLIC clmux_common clmux_compilation clmux_supervision PRIVATE OpenCL::OpenCL)
