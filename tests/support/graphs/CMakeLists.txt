add_library(clmux_random_graphs STATIC graph_plan.cpp graph_runner.cpp)
target_include_directories(clmux_random_graphs PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(clmux_random_graphs PUBLIC clmux::clmux Threads::Threads)
# Optimising its many kinds of accessor takes far longer than it saves.
set_source_files_properties(graph_runner.cpp PROPERTIES COMPILE_OPTIONS -O0)
