// Makes the program one with a protobuf and a gRPC of its own.

#include <grpcpp/grpcpp.h>

#include "clmux/v1/handshake.pb.h"

/// Another version's function of the same name. Nothing in this program calls it.
[[gnu::visibility("default")]] void serialize_otherwise() asm(
    "_ZNK6google8protobuf11MessageLite17SerializeAsStringB5cxx11Ev");
void serialize_otherwise() { std::abort(); }

namespace {

/// It registers the very files that clmux's messages come from, which one libprotobuf allows only once.
[[gnu::constructor]] void use_both() {
  if (clmux::v1::Hello::descriptor() == nullptr || grpc::Version().empty()) std::abort();
}

}  // namespace
