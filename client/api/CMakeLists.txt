add_library(clmux SHARED
  accessor.cpp
  board_lease.cpp
  buffer.cpp
  capture.cpp
  command_group.cpp
  context.cpp
  device.cpp
  errors.cpp
  event.cpp
  executable_impl.cpp
  graph.cpp
  graph_impl.cpp
  kernel.cpp
  memory_commands.cpp
  published.cpp
  queue.cpp
  usm.cpp)
add_library(clmux::clmux ALIAS clmux)
target_include_directories(clmux PUBLIC
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/client/include>"
  "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_compile_features(clmux INTERFACE cxx_std_17)
target_link_libraries(clmux PRIVATE clmux_core clmux_icd)
# Its threads never end, so it must never be unloaded.
target_link_options(clmux PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
target_link_options(clmux PRIVATE "LINKER:--version-script=${exports}")
set_target_properties(clmux PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS "${exports}")

include(CMakePackageConfigHelpers)
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/clmux")
write_basic_package_version_file(clmux-config-version.cmake COMPATIBILITY AnyNewerVersion)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)
install(TARGETS clmux EXPORT clmux LIBRARY COMPONENT library NAMELINK_COMPONENT development)
install(DIRECTORY ../include/clmux TYPE INCLUDE)
install(EXPORT clmux NAMESPACE clmux:: FILE clmux-config.cmake DESTINATION "${package_dir}")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/clmux-config-version.cmake" DESTINATION "${package_dir}")

# Its paths are relative to itself, so it is right under any prefix.
file(RELATIVE_PATH pc_to_include "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(clmux.pc.in clmux.pc @ONLY)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/clmux.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
