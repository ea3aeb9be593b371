add_executable(clmux-device-plugin
  kubelet_link.cpp main.cpp plugin_server.cpp pod_files.cpp pod_grants.cpp pod_list.cpp shares.cpp)
target_link_libraries(clmux-device-plugin PRIVATE clmux_admin clmux_kubelet_rpc CLI11::CLI11 spdlog::spdlog)
file(RELATIVE_PATH library_path "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
target_compile_definitions(clmux-device-plugin PRIVATE CLMUX_VERSION="${PROJECT_VERSION}"
  CLMUX_LIBRARY_PATH="${library_path}" CLMUX_LIBRARY="$<TARGET_SONAME_FILE_NAME:clmux>")
# It is on no command's path, and optimising gRPC's and CLI11's templates takes far longer than it saves.
target_compile_options(clmux-device-plugin PRIVATE -O0)
add_dependencies(clmux-device-plugin clmux-icd)

# Only the image has it.
install(TARGETS clmux-device-plugin COMPONENT kubernetes EXCLUDE_FROM_ALL)
