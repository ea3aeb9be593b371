# What decides when and where commands run needs no device, and is tested without one.
add_library(clmux_engine STATIC
  admission.cpp engine.cpp engine_findings.cpp engine_replays.cpp engine_turns.cpp intake.cpp pins.cpp replay.cpp shares.cpp
  translator.cpp)
target_link_libraries(clmux_engine PUBLIC clmux_common)

add_library(clmux_confinement STATIC
  confinement.cpp driver_cache.cpp driver_paths.cpp landlock.cpp system_call_filter.cpp)
target_link_libraries(clmux_confinement PUBLIC clmux_common clmux_supervision PRIVATE PkgConfig::seccomp spdlog::spdlog)

add_executable(clmux-worker
  buffer_mover.cpp
  client_session.cpp
  dispatcher.cpp
  main.cpp
  object_factory.cpp
  orders.cpp
  own_icd.cpp
  program_cache.cpp
  publications.cpp
  retirement.cpp
  session_reports.cpp
  tracer.cpp
  user_memory.cpp
  warden.cpp
  worker.cpp
  worker_service.cpp)
target_link_libraries(clmux-worker PRIVATE clmux_confinement clmux_engine clmux_device clmux_worker_rpc spdlog::spdlog)
set_target_properties(clmux-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${CLMUX_WORKER_DIR}")
install(TARGETS clmux-worker DESTINATION "${CLMUX_WORKER_DIR}")
