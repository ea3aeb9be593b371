# Which nodes follow which, and where each byte is: no threads, and tested without a daemon.
add_library(clmux_ranges STATIC access_history.cpp residency.cpp)
target_link_libraries(clmux_ranges PUBLIC clmux_common)
# GCC takes a source that is included for a header, whose classes may have no private base.
set_target_properties(clmux_ranges PROPERTIES UNITY_BUILD OFF)

add_library(clmux_graph STATIC
  attachment.cpp command_graph.cpp graph_reports.cpp host_memory.cpp host_pool.cpp includes.cpp link_changes.cpp node.cpp
  program.cpp recording.cpp runtime.cpp storage.cpp succession.cpp)
target_link_libraries(clmux_graph PUBLIC clmux_ranges clmux_session)
