add_library(clmux_random_commands STATIC random_commands.cpp)
target_include_directories(clmux_random_commands PUBLIC "${PROJECT_SOURCE_DIR}")
target_compile_options(clmux_random_commands PRIVATE -O0)
target_link_libraries(clmux_random_commands PUBLIC OpenCL::OpenCL)
