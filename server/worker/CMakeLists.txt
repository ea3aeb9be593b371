# What decides when and where commands run needs no device, and is tested without one.
add_library(clmux_engine STATIC
  objects/pins.cpp
  objects/spare_buffers.cpp
  objects/user_memory.cpp
  scheduler/admission.cpp
  scheduler/engine.cpp
  scheduler/hold_ups.cpp
  scheduler/lane_set.cpp
  scheduler/pending_report.cpp
  scheduler/replay.cpp
  scheduler/replay_queue.cpp
  scheduler/shares.cpp
  scheduler/turns.cpp
  session/entry_handler.cpp
  session/translator.cpp)
# One batch, so that the compiler sees all of a command's path.
set_target_properties(clmux_engine PROPERTIES UNITY_BUILD_BATCH_SIZE 16)
target_link_libraries(clmux_engine PUBLIC clmux_common)

add_library(clmux_confinement STATIC
  sandbox/confinement.cpp sandbox/driver_cache.cpp sandbox/driver_paths.cpp sandbox/landlock.cpp
  sandbox/system_call_filter.cpp)
target_link_libraries(clmux_confinement PUBLIC clmux_common clmux_supervision PRIVATE PkgConfig::seccomp spdlog::spdlog)

find_package(OpenSSL REQUIRED COMPONENTS Crypto)
add_library(clmux_program_store STATIC programs/program_store.cpp)
target_link_libraries(clmux_program_store PUBLIC clmux_common clmux_compilation PRIVATE OpenSSL::Crypto)

# With `main`, so that a test can make a worker with other back ends.
add_library(clmux_worker_code OBJECT
  dispatcher.cpp
  main.cpp
  objects/object_factory.cpp
  objects/publications.cpp
  objects/segment_factory.cpp
  programs/compiler_pool.cpp
  programs/compiler_process.cpp
  programs/program_cache.cpp
  programs/program_maker.cpp
  recovery/buffer_mover.cpp
  recovery/retirement.cpp
  recovery/saved_buffers.cpp
  recovery/session_move.cpp
  recovery/watchdog.cpp
  sandbox/own_icd.cpp
  session/build_meter.cpp
  session/client_session.cpp
  session/session_monitor.cpp
  session/session_transport.cpp
  session/tracer.cpp
  supervisor_channel.cpp
  supervisor_requests.cpp
  worker.cpp
  worker_service.cpp)
target_link_libraries(clmux_worker_code
  PUBLIC clmux_confinement clmux_engine clmux_device clmux_program_store clmux_worker_rpc spdlog::spdlog)

add_executable(clmux-worker)
target_link_libraries(clmux-worker PRIVATE clmux_worker_code)
set_target_properties(clmux-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${CLMUX_WORKER_DIR}")
install(TARGETS clmux-worker DESTINATION "${CLMUX_WORKER_DIR}")
