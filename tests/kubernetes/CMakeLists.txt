# For `./run kubernetes-test`. It links only the OpenCL loader.
add_executable(pod_program program.cpp)
target_include_directories(pod_program PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(pod_program PRIVATE OpenCL::OpenCL)
target_compile_options(pod_program PRIVATE -O0)
