add_library(clmux_common STATIC
  base/driver_status.cpp
  base/pooled.cpp
  base/text.cpp
  os/descriptor.cpp
  os/host_room.cpp
  os/icd_files.cpp
  os/packet_socket.cpp
  os/segment.cpp
  protocol/channel.cpp
  protocol/commands.cpp
  protocol/device_filter.cpp
  protocol/images.cpp
  protocol/launch_check.cpp
  protocol/locations.cpp
  protocol/packing.cpp
  protocol/spirv.cpp)
target_include_directories(clmux_common PUBLIC "${PROJECT_SOURCE_DIR}")
target_include_directories(clmux_common SYSTEM PUBLIC ${OpenCL_INCLUDE_DIRS})
target_link_libraries(clmux_common PUBLIC clmux_messages Boost::headers fmt::fmt tl::expected Threads::Threads)
