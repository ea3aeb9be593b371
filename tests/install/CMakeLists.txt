set(name install.a_program_outside_the_tree_builds_and_runs)
add_test(NAME ${name}
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh"
    "${PROJECT_BINARY_DIR}" "${PROJECT_SOURCE_DIR}/client/examples/hello.cpp" "${CMAKE_INSTALL_LIBDIR}"
    $<TARGET_FILE:opencl_test>)
set_tests_properties(${name} PROPERTIES
  TIMEOUT 300 ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER}")
# A library built with a sanitizer loads only into programs built with the same one.
if(CLMUX_SANITIZE)
  set_tests_properties(${name} PROPERTIES DISABLED ON)
endif()

set(name install.the_library_exports_only_its_public_names)
add_test(NAME ${name}
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/exports_test.sh"
    $<TARGET_FILE:clmux> libclmux.so.${PROJECT_VERSION_MAJOR} "${PROJECT_SOURCE_DIR}/client/include")
set_tests_properties(${name} PROPERTIES TIMEOUT 60)
