set(sources
  base/driver_status.cpp
  base/pooled.cpp
  base/text.cpp
  os/descriptor.cpp
  os/driver_faults.cpp
  os/host_room.cpp
  os/icd_files.cpp
  os/packet_socket.cpp
  os/process_state.cpp
  os/segment.cpp
  os/shortage.cpp
  os/standard_numbers.cpp
  os/thread.cpp
  protocol/channel.cpp
  protocol/commands.cpp
  protocol/device_filter.cpp
  protocol/handshake.cpp
  protocol/images.cpp
  protocol/launch_check.cpp
  protocol/locations.cpp
  protocol/packing.cpp
  protocol/spirv.cpp)
add_library(clmux_common STATIC ${sources} protocol/node_message.cpp)
target_link_libraries(clmux_common PUBLIC clmux_messages fmt::fmt)
# For the client library, which shares no C++ library but the standard one with the program that loads it.
add_library(clmux_compact_common STATIC ${sources})
target_link_libraries(clmux_compact_common PUBLIC clmux_compact_messages fmt::fmt-header-only)

add_library(clmux_admin STATIC admin/admin.cpp)
target_link_libraries(clmux_admin PUBLIC clmux_common clmux_control_rpc)

foreach(target IN ITEMS clmux_common clmux_compact_common)
  target_include_directories(${target} PUBLIC "${PROJECT_SOURCE_DIR}")
  target_include_directories(${target} SYSTEM PUBLIC ${OpenCL_INCLUDE_DIRS})
  target_link_libraries(${target} PUBLIC Boost::headers tl::expected Threads::Threads)
endforeach()
