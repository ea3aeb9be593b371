set(sources
  connection.cpp fork_guard.cpp handover.cpp inventory.cpp ring_carrier.cpp rpc_channel.cpp session.cpp worker_client.cpp)
add_library(clmux_compact_session STATIC ${sources})
target_link_libraries(clmux_compact_session PUBLIC clmux_compact_common PRIVATE PkgConfig::nghttp2)
set_target_properties(clmux_compact_session PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

# The same with protobuf's own messages, for the daemon's tests.
add_library(clmux_session STATIC EXCLUDE_FROM_ALL ${sources})
target_link_libraries(clmux_session PUBLIC clmux_common PRIVATE PkgConfig::nghttp2)
