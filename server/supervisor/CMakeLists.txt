add_library(clmux_supervisor STATIC
  accept/access.cpp
  admin/accounts.cpp
  admin/administration.cpp
  admin/drains.cpp
  admin/folders.cpp
  admin/grants.cpp
  admin/state_file.cpp
  workers/device_meter.cpp
  config/device_identity.cpp
  config/toml_bounds.cpp
  workers/back_off.cpp
  accept/client.cpp
  config/configuration.cpp
  accept/descriptor_budget.cpp
  config/device_plan.cpp
  workers/device_state.cpp
  workers/domain.cpp
  event_loop.cpp
  workers/exit_report.cpp
  workers/kept_slabs.cpp
  workers/ledgers.cpp
  config/limit_keys.cpp
  config/limit_policy.cpp
  accept/acceptor.cpp
  log.cpp
  admin/metrics.cpp
  admin/observation.cpp
  config/quantity.cpp
  accept/hello_handler.cpp
  admin/trace_store.cpp
  admin/rpc_server.cpp
  accept/socket_directory.cpp
  supervisor.cpp
  workers/moves.cpp
  workers/published_names.cpp
  workers/suspects.cpp
  workers/worker.cpp
  workers/worker_pool.cpp
  workers/worker_process.cpp)
target_link_libraries(clmux_supervisor PUBLIC
  clmux_common clmux_control_rpc clmux_drains clmux_grants clmux_health clmux_supervision
  gRPC::grpc++_reflection PkgConfig::systemd PkgConfig::prometheus spdlog::spdlog tomlplusplus::tomlplusplus)
set_target_properties(clmux_supervisor PROPERTIES UNITY_BUILD_BATCH_SIZE 20)

add_executable(clmuxd main.cpp)
target_link_libraries(clmuxd PRIVATE clmux_supervisor CLI11::CLI11)

cmake_path(ABSOLUTE_PATH CLMUX_WORKER_DIR BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}" OUTPUT_VARIABLE full_worker_dir)
file(RELATIVE_PATH worker_path "${CMAKE_INSTALL_FULL_BINDIR}" "${full_worker_dir}/clmux-worker")
set_property(TARGET clmuxd PROPERTY CLMUX_WORKER_PATH "${worker_path}")
target_compile_definitions(clmux_supervisor PRIVATE CLMUX_WORKER_PATH="${worker_path}")
set_property(SOURCE main.cpp PROPERTY COMPILE_DEFINITIONS CLMUX_VERSION="${PROJECT_VERSION}")

install(TARGETS clmuxd)
