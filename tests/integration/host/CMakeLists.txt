# The library in unusual programs. Each client is the same source in another host.
set(sources client.cpp thread_limit.cpp)
add_library(host_client_code OBJECT ${sources})
target_include_directories(host_client_code PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(host_client_code PUBLIC clmux::clmux OpenCL::OpenCL ${CMAKE_DL_LIBS})

add_executable(host_client)
add_executable(host_client_with_protobuf own_protobuf.cpp)
add_executable(host_client_with_sanitizer)
add_executable(host_c_client c_client.c)
target_link_libraries(host_c_client PRIVATE OpenCL::OpenCL)
target_link_libraries(host_client_with_protobuf PRIVATE clmux_worker_rpc)
set_target_properties(host_client_with_protobuf PROPERTIES ENABLE_EXPORTS ON)
if(NOT CLMUX_SANITIZE)
  target_link_options(host_client_with_sanitizer PRIVATE -fsanitize=address)
  target_link_options(host_c_client PRIVATE -fsanitize=address)
endif()
foreach(target IN ITEMS host_client host_client_with_protobuf host_client_with_sanitizer)
  target_link_libraries(${target} PRIVATE host_client_code)
  set_target_properties(${target} PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
endforeach()

add_library(host_plugin MODULE plugin.cpp)
target_link_libraries(host_plugin PRIVATE clmux::clmux)
# With a unique symbol exported, it could not be unloaded.
target_link_options(host_plugin PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/plugin.map")

add_library(fussy_driver MODULE fussy_driver.cpp)
target_include_directories(fussy_driver PRIVATE "${PROJECT_SOURCE_DIR}" ${OpenCL_INCLUDE_DIRS})
target_link_libraries(fussy_driver PRIVATE ${CMAKE_DL_LIBS})

add_executable(host_test host_test.cpp sycl_forms_test.cpp)
target_link_libraries(host_test PRIVATE clmux::clmux clmux_test_support GTest::gtest_main)
foreach(target IN ITEMS host_client_code host_client_with_protobuf host_plugin host_test)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
add_dependencies(host_test
  clmuxctl clmuxd clmux-worker fussy_driver host_c_client host_client host_client_with_protobuf
  host_client_with_sanitizer host_plugin)
add_test(NAME host COMMAND host_test)
set_tests_properties(host PROPERTIES TIMEOUT 600)

add_test(NAME host.debug_containers_are_refused_by_name
  COMMAND "${CMAKE_CXX_COMPILER}" -std=c++17 -E -o /dev/null -D_GLIBCXX_DEBUG "-I${PROJECT_SOURCE_DIR}/client/include"
    "${CMAKE_CURRENT_SOURCE_DIR}/plugin.cpp")
set_tests_properties(host.debug_containers_are_refused_by_name PROPERTIES PASS_REGULAR_EXPRESSION "under _GLIBCXX_DEBUG")
