add_library(clmux_handshake STATIC handshake.cpp)
target_link_libraries(clmux_handshake PUBLIC clmux_common)

add_library(clmux_session STATIC
  connection.cpp fork_guard.cpp handover.cpp inventory.cpp ring_carrier.cpp session.cpp worker_client.cpp)
target_link_libraries(clmux_session PUBLIC clmux_handshake PRIVATE clmux_worker_rpc)
