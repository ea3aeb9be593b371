# Part of libclmux: see loader_stub.cpp.
add_library(clmux_icd OBJECT
  commands/area.cpp
  commands/buffer_commands.cpp
  commands/command.cpp
  commands/copies.cpp
  commands/image_commands.cpp
  commands/launch.cpp
  commands/mapping.cpp
  commands/pointer_commands.cpp
  commands/variable_commands.cpp
  dispatch.cpp
  objects/allocation.cpp
  objects/automatic_lease.cpp
  objects/buffer.cpp
  objects/build.cpp
  objects/context.cpp
  objects/destructor_callbacks.cpp
  objects/device.cpp
  objects/event.cpp
  objects/features.cpp
  objects/image.cpp
  objects/kernel.cpp
  objects/kernel_pointers.cpp
  objects/mapping_set.cpp
  objects/memory.cpp
  objects/pixel.cpp
  objects/platform.cpp
  objects/program.cpp
  objects/queue.cpp
  objects/sampler.cpp
  objects/saved_program.cpp
  objects/sub_groups.cpp
  throwing.cpp)
target_link_libraries(clmux_icd PUBLIC clmux_core ${CMAKE_DL_LIBS})
target_link_options(clmux_icd INTERFACE LINKER:--wrap=__cxa_throw)
set_target_properties(clmux_icd PROPERTIES UNITY_BUILD_BATCH_SIZE 16)

add_library(clmux-icd MODULE loader_stub.cpp)
target_include_directories(clmux-icd PRIVATE "${PROJECT_SOURCE_DIR}" ${OpenCL_INCLUDE_DIRS})
target_compile_definitions(clmux-icd PRIVATE CLMUX_LIBRARY="$<TARGET_SONAME_FILE_NAME:clmux>")
target_link_libraries(clmux-icd PRIVATE ${CMAKE_DL_LIBS})
target_link_options(clmux-icd PRIVATE LINKER:-z,nodelete)
add_dependencies(clmux-icd clmux)
install(TARGETS clmux-icd LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}" COMPONENT library)

# An ICD file names its library by the full path, which `cmake --install --prefix` settles only as it runs.
install(CODE "
  get_filename_component(prefix \"\${CMAKE_INSTALL_PREFIX}/\" ABSOLUTE)
  cmake_path(APPEND prefix [[${CMAKE_INSTALL_LIBDIR}]] $<TARGET_FILE_NAME:clmux-icd> OUTPUT_VARIABLE icd_library)
  cmake_path(APPEND prefix [[${CMAKE_INSTALL_DATADIR}]] clmux clmux.icd OUTPUT_VARIABLE icd_file)
  file(WRITE \"\$ENV{DESTDIR}\${icd_file}\" \"\${icd_library}\\n\")
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES \"\${icd_file}\")"
  COMPONENT library)
