add_library(clmux_device STATIC
  arguments.cpp
  batch_lane.cpp
  discovery.cpp
  driver.cpp
  enqueue.cpp
  feeder.cpp
  include_tree.cpp
  intel_placement.cpp
  lanes.cpp
  memory_pool.cpp
  output_capture.cpp
  program_builder.cpp
  signatures.cpp
  trial.cpp)
target_link_libraries(clmux_device PUBLIC clmux_common clmux_supervision PRIVATE OpenCL::OpenCL)
