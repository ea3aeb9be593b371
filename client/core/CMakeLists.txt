# Which nodes follow which, and where each byte is: no threads, and tested without a daemon.
add_library(clmux_ranges STATIC memory/access_history.cpp memory/residency.cpp)
target_link_libraries(clmux_ranges PUBLIC clmux_common)
# GCC takes a source that is included for a header, whose classes may have no private base.
set_target_properties(clmux_ranges PROPERTIES UNITY_BUILD OFF)

add_library(clmux_graph STATIC
  graph/attachment.cpp graph/task_graph.cpp graph/graph_reports.cpp memory/host_memory.cpp graph/host_pool.cpp commands/includes.cpp recovery/link_changes.cpp graph/node.cpp
  commands/program.cpp commands/recorded_graph.cpp graph/runtime.cpp memory/storage.cpp recovery/reconnect.cpp)
target_link_libraries(clmux_graph PUBLIC clmux_ranges clmux_session)
