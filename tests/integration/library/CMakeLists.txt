add_executable(library_client client.cpp)
target_include_directories(library_client PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(library_client PRIVATE clmux::clmux Threads::Threads)

add_executable(library_test
  main.cpp buffer_test.cpp fault_test.cpp graph_test.cpp kernel_test.cpp limit_test.cpp process_test.cpp
  queue_test.cpp random_graph_test.cpp recorded_test.cpp usm_test.cpp)
target_link_libraries(library_test PRIVATE clmux::clmux clmux_random_graphs clmux_test_support GTest::gtest Threads::Threads)
# Optimising the assertions takes far longer than it saves.
target_compile_options(library_test PRIVATE -O0)
set_target_properties(library_test PROPERTIES UNITY_BUILD_BATCH_SIZE 16)
add_dependencies(library_test library_client fake_cuda_worker)
# So that a copied build tree finds its own library.
set_target_properties(library_test library_client PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

function(add_library_run name transport)
  add_test(NAME library.${name} COMMAND library_test ${ARGN})
  set_tests_properties(library.${name} PROPERTIES ENVIRONMENT "CLMUX_TRANSPORT=${transport}" TIMEOUT 900)
endfunction()

add_library_run(ring.in_place ring)
add_library_run(grpc.in_place grpc --memory=mixed --completion=poll)
add_library_run(ring.discrete ring --memory=discrete --completion=flag)
add_library_run(grpc.discrete grpc --memory=discrete)
add_library_run(fake_cuda "ring;CLMUX_TEST_BACKEND=fake-cuda" --gtest_filter=usm_*:random_*:recorded*:faults.after_*:faults.f12*)
