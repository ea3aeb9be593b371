add_library(clmux_common STATIC
  channel.cpp
  descriptor.cpp
  device_filter.cpp
  driver_status.cpp
  host_room.cpp
  icd_files.cpp
  images.cpp
  launch_check.cpp
  locations.cpp
  packet_socket.cpp
  scheduler.cpp
  segment.cpp
  spirv.cpp
  text.cpp)
target_include_directories(clmux_common PUBLIC "${PROJECT_SOURCE_DIR}")
target_include_directories(clmux_common SYSTEM PUBLIC ${OpenCL_INCLUDE_DIRS})
target_link_libraries(clmux_common PUBLIC clmux_messages Boost::headers fmt::fmt tl::expected Threads::Threads)
