# The messages as the client library has them: see generator.cpp.
add_executable(clmux-compact-generator generator.cpp)
target_link_libraries(clmux-compact-generator PRIVATE protobuf::libprotobuf Boost::headers fmt::fmt)
target_compile_options(clmux-compact-generator PRIVATE -O0)
set_target_properties(clmux-compact-generator PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
list(TRANSFORM message_files PREPEND "${generated}/" OUTPUT_VARIABLE stems)
list(TRANSFORM stems APPEND .pb.h OUTPUT_VARIABLE headers)
list(TRANSFORM stems APPEND .pb.cc OUTPUT_VARIABLE sources)
list(TRANSFORM message_files APPEND .proto OUTPUT_VARIABLE inputs)
add_custom_command(
  OUTPUT ${headers} ${sources}
  COMMAND protobuf::protoc "--proto_path=${PROJECT_SOURCE_DIR}/proto" --include_imports --descriptor_set_out=messages.set ${inputs}
  COMMAND clmux-compact-generator messages.set "${generated}"
  DEPENDS clmux-compact-generator ${definitions}
  VERBATIM)

find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
add_library(clmux_compact_messages STATIC fields.cpp ${headers} ${sources})
set_target_properties(clmux_compact_messages PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(clmux_compact_messages PUBLIC "${PROJECT_SOURCE_DIR}")
target_include_directories(clmux_compact_messages SYSTEM PUBLIC "${generated}" PRIVATE "${PROTOZERO_INCLUDE_DIR}")
target_link_libraries(clmux_compact_messages PUBLIC Boost::headers)
