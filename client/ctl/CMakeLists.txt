# What makes sense of a profile needs no daemon, and is tested without one.
add_library(clmux_figures STATIC profile/advice.cpp profile/kernel_names.cpp profile/run_time.cpp)
target_link_libraries(clmux_figures PUBLIC clmux_common)

add_executable(clmuxctl
  actions.cpp process/child.cpp compare.cpp inspect/doctor.cpp main.cpp process/opencl_front.cpp output.cpp
  process/private_daemon.cpp profile/profile.cpp profile/recording.cpp inspect/reports.cpp process/signal_relay.cpp
  process/signal_witness.cpp process/team.cpp inspect/top.cpp profile/trace_file.cpp inspect/why.cpp)
target_link_libraries(clmuxctl PRIVATE clmux_admin clmux_figures CLI11::CLI11 nlohmann_json::nlohmann_json)
set_property(SOURCE main.cpp PROPERTY COMPILE_DEFINITIONS CLMUX_VERSION="${PROJECT_VERSION}")
# It only parses the command line, and optimising CLI11 takes far longer than it saves.
set_property(SOURCE main.cpp PROPERTY COMPILE_OPTIONS -O0)
set_target_properties(clmuxctl PROPERTIES UNITY_BUILD_BATCH_SIZE 16)
file(RELATIVE_PATH icd_path "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}/libclmux-icd.so")
target_compile_definitions(clmuxctl PRIVATE CLMUX_ICD_PATH="${icd_path}")
add_dependencies(clmuxctl clmux-icd)
install(TARGETS clmuxctl)

# A program of its own, since drivers may crash it.
add_executable(clmux-probe inspect/probe.cpp)
target_link_libraries(clmux-probe PRIVATE clmux::clmux ${CMAKE_DL_LIBS})
cmake_path(ABSOLUTE_PATH CLMUX_WORKER_DIR BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}" OUTPUT_VARIABLE probe_dir)
file(RELATIVE_PATH probe_path "${CMAKE_INSTALL_FULL_BINDIR}" "${probe_dir}/clmux-probe")
file(RELATIVE_PATH library_path "${probe_dir}" "${CMAKE_INSTALL_FULL_LIBDIR}")
target_compile_definitions(clmuxctl PRIVATE CLMUX_PROBE_PATH="${probe_path}")
set_target_properties(clmux-probe PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${CLMUX_WORKER_DIR}"
  BUILD_RPATH_USE_ORIGIN ON
  INSTALL_RPATH "$ORIGIN/${library_path}")
add_dependencies(clmuxctl clmux-probe)
install(TARGETS clmux-probe DESTINATION "${CLMUX_WORKER_DIR}")

add_executable(signal-witness process/witness_main.cpp)
target_link_libraries(signal-witness PRIVATE clmux_compact_common)
file(RELATIVE_PATH witness_path "${CMAKE_INSTALL_FULL_BINDIR}" "${probe_dir}/signal-witness")
target_compile_definitions(clmuxctl PRIVATE CLMUX_WITNESS_PATH="${witness_path}")
set_target_properties(signal-witness PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${CLMUX_WORKER_DIR}")
add_dependencies(clmuxctl signal-witness)
install(TARGETS signal-witness DESTINATION "${CLMUX_WORKER_DIR}")
