add_library(clmux_common STATIC
  protocol/channel.cpp
  os/descriptor.cpp
  protocol/device_filter.cpp
  base/driver_status.cpp
  os/host_room.cpp
  os/icd_files.cpp
  protocol/images.cpp
  protocol/launch_check.cpp
  protocol/locations.cpp
  os/packet_socket.cpp
  protocol/scheduler.cpp
  os/segment.cpp
  protocol/spirv.cpp
  base/text.cpp)
target_include_directories(clmux_common PUBLIC "${PROJECT_SOURCE_DIR}")
target_include_directories(clmux_common SYSTEM PUBLIC ${OpenCL_INCLUDE_DIRS})
target_link_libraries(clmux_common PUBLIC clmux_messages Boost::headers fmt::fmt tl::expected Threads::Threads)
