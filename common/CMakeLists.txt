add_library(clmux_common STATIC
  channel.cpp
  descriptor.cpp
  device_filter.cpp
  driver_status.cpp
  host_room.cpp
  launch_check.cpp
  locations.cpp
  packet_socket.cpp
  scheduler.cpp
  segment.cpp
  text.cpp)
target_include_directories(clmux_common PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(clmux_common PUBLIC clmux_messages Boost::headers fmt::fmt tl::expected Threads::Threads)
