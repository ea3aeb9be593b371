# What decides when and where commands run needs no device, and is tested without one.
add_library(clmux_engine STATIC
  scheduler/admission.cpp scheduler/engine.cpp scheduler/engine_reports.cpp scheduler/engine_replays.cpp scheduler/engine_turns.cpp session/entry_handler.cpp objects/pins.cpp scheduler/replay.cpp scheduler/shares.cpp
  session/translator.cpp)
target_link_libraries(clmux_engine PUBLIC clmux_common)

add_library(clmux_confinement STATIC
  sandbox/confinement.cpp sandbox/driver_cache.cpp sandbox/driver_paths.cpp sandbox/landlock.cpp sandbox/system_call_filter.cpp)
target_link_libraries(clmux_confinement PUBLIC clmux_common clmux_supervision PRIVATE PkgConfig::seccomp spdlog::spdlog)

add_executable(clmux-worker
  recovery/buffer_mover.cpp
  session/client_session.cpp
  dispatcher.cpp
  main.cpp
  objects/object_factory.cpp
  supervisor_channel.cpp
  sandbox/own_icd.cpp
  objects/program_cache.cpp
  objects/publications.cpp
  recovery/retirement.cpp
  session/session_reports.cpp
  session/tracer.cpp
  objects/user_memory.cpp
  recovery/watchdog.cpp
  worker.cpp
  worker_service.cpp)
target_link_libraries(clmux-worker PRIVATE clmux_confinement clmux_engine clmux_device clmux_worker_rpc spdlog::spdlog)
set_target_properties(clmux-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${CLMUX_WORKER_DIR}")
install(TARGETS clmux-worker DESTINATION "${CLMUX_WORKER_DIR}")
