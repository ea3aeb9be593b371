# Messages and services are separate libraries, so that only the sources that speak gRPC pay for its headers.
set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")
file(GLOB definitions CONFIGURE_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/clmux/*/*.proto")

function(clmux_proto_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SERVICES" "ROOT" "FILES;LINK")
  if(NOT arg_ROOT)
    set(arg_ROOT "${CMAKE_CURRENT_SOURCE_DIR}")
  endif()
  add_library(${target} STATIC)
  foreach(name IN LISTS arg_FILES)
    set(outputs "${generated}/${name}.pb.cc" "${generated}/${name}.pb.h")
    set(flags "--cpp_out=${generated}")
    if(arg_SERVICES)
      list(APPEND outputs "${generated}/${name}.grpc.pb.cc" "${generated}/${name}.grpc.pb.h")
      list(APPEND flags "--grpc_out=${generated}" "--plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>")
    endif()
    add_custom_command(
      OUTPUT ${outputs}
      COMMAND protobuf::protoc ${flags} "${name}.proto"
      WORKING_DIRECTORY "${arg_ROOT}"
      DEPENDS ${definitions}
      VERBATIM)
    target_sources(${target} PRIVATE ${outputs})
  endforeach()
  target_include_directories(${target} SYSTEM PUBLIC "${generated}")
  target_compile_options(${target} PRIVATE -w)
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(${target} PUBLIC ${arg_LINK})
endfunction()

set(message_files
  clmux/v1/error clmux/v1/device clmux/v1/handshake clmux/v1/objects clmux/v1/submission clmux/v1/handover
  clmux/v1/limits clmux/v1/status clmux/v1/trace)
add_subdirectory(compact)
clmux_proto_library(clmux_messages FILES ${message_files} LINK protobuf::libprotobuf)
clmux_proto_library(clmux_supervision FILES clmux/internal/supervision LINK clmux_messages)
clmux_proto_library(clmux_compilation FILES clmux/internal/compilation LINK clmux_messages)
clmux_proto_library(clmux_worker_rpc SERVICES FILES clmux/v1/worker LINK clmux_messages gRPC::grpc++)
clmux_proto_library(clmux_control_rpc SERVICES FILES clmux/v1/control LINK clmux_messages gRPC::grpc++)
clmux_proto_library(clmux_drains FILES clmux/internal/drains LINK protobuf::libprotobuf)
clmux_proto_library(clmux_grants FILES clmux/internal/grants LINK clmux_messages)
clmux_proto_library(clmux_kubelet_rpc SERVICES FILES clmux/kubelet/device_plugin clmux/kubelet/pod_resources
  LINK protobuf::libprotobuf gRPC::grpc++)
# Only the device plugin has these, and it makes few calls.
target_compile_options(clmux_kubelet_rpc PRIVATE -O0)

# gRPC serves health without these definitions, but reflection cannot describe it.
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)
clmux_proto_library(clmux_health ROOT "${GRPC_PROTO_DIR}" FILES grpc/health/v1/health LINK protobuf::libprotobuf)

install(DIRECTORY clmux/v1 DESTINATION "${CMAKE_INSTALL_DATADIR}/clmux/proto/clmux" COMPONENT development)
