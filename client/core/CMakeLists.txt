add_library(clmux_core STATIC
  commands/binding.cpp
  commands/directives.cpp
  commands/includes.cpp
  commands/launches.cpp
  commands/lease.cpp
  commands/macro_table.cpp
  commands/program.cpp
  commands/reachable_memory.cpp
  commands/recorded_graph.cpp
  commands/transfers.cpp
  recovery/attachment.cpp
  recovery/connection_watcher.cpp
  recovery/link_changes.cpp
  recovery/reconnect.cpp
  graph/graph_reports.cpp
  graph/host_pool.cpp
  graph/node.cpp
  graph/runtime.cpp
  graph/send_window.cpp
  graph/staging.cpp
  graph/task_graph.cpp
  graph/waiting.cpp
  memory/access_history.cpp
  memory/fork_copy.cpp
  memory/host_memory.cpp
  memory/host_segment.cpp
  memory/residency.cpp
  memory/spare_buffers.cpp
  memory/staging_ring.cpp
  memory/storage.cpp)
target_link_libraries(clmux_core PUBLIC clmux_compact_session)
# The graph and its memory are one batch, so that the compiler sees all of a command's path.
get_target_property(sources clmux_core SOURCES)
set_target_properties(clmux_core PROPERTIES UNITY_BUILD_MODE GROUP)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP commands)
list(FILTER sources INCLUDE REGEX "^(graph|memory)/")
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP graph)
