add_library(clmux_supervisor STATIC
  access.cpp
  accounts.cpp
  administration.cpp
  back_off.cpp
  client.cpp
  configuration.cpp
  descriptor_budget.cpp
  device_plan.cpp
  domain.cpp
  event_loop.cpp
  fate.cpp
  ledgers.cpp
  limit_keys.cpp
  limit_policy.cpp
  lobby.cpp
  log.cpp
  metrics.cpp
  observation.cpp
  quantity.cpp
  reception.cpp
  recordings.cpp
  rpc_server.cpp
  socket_directory.cpp
  supervisor.cpp
  worker.cpp
  worker_pool.cpp
  worker_process.cpp)
target_link_libraries(clmux_supervisor PUBLIC
  clmux_common clmux_control_rpc clmux_health clmux_supervision
  gRPC::grpc++_reflection PkgConfig::systemd PkgConfig::prometheus spdlog::spdlog tomlplusplus::tomlplusplus)
set_target_properties(clmux_supervisor PROPERTIES UNITY_BUILD_BATCH_SIZE 16)

add_executable(clmuxd main.cpp)
target_link_libraries(clmuxd PRIVATE clmux_supervisor CLI11::CLI11)

cmake_path(ABSOLUTE_PATH CLMUX_WORKER_DIR BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}" OUTPUT_VARIABLE full_worker_dir)
file(RELATIVE_PATH worker_path "${CMAKE_INSTALL_FULL_BINDIR}" "${full_worker_dir}/clmux-worker")
set_property(TARGET clmuxd PROPERTY CLMUX_WORKER_PATH "${worker_path}")
target_compile_definitions(clmux_supervisor PRIVATE CLMUX_WORKER_PATH="${worker_path}")
set_property(SOURCE main.cpp PROPERTY COMPILE_DEFINITIONS CLMUX_VERSION="${PROJECT_VERSION}")

install(TARGETS clmuxd)
