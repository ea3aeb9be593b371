#include "tests/proto/compact_echo.hpp"

#include "clmux/v1/handover.pb.h"
#include "clmux/v1/handshake.pb.h"
#include "clmux/v1/objects.pb.h"
#include "clmux/v1/submission.pb.h"

namespace clmux::test {
namespace {

template <typename Message>
std::optional<std::string> echo_as(const std::string& bytes) {
  Message message;
  if (!message.ParseFromString(bytes)) return std::nullopt;
  return Message{message}.SerializeAsString();
}

}  // namespace

const std::map<std::string, echo>& compact_echoes() {
  static const std::map<std::string, echo> all{{"BuildReply", echo_as<v1::BuildReply>},
                                               {"BuildRequest", echo_as<v1::BuildRequest>},
                                               {"CompletionBatch", echo_as<v1::CompletionBatch>},
                                               {"CreateBufferReply", echo_as<v1::CreateBufferReply>},
                                               {"CreateBuffersRequest", echo_as<v1::CreateBuffersRequest>},
                                               {"Entry", echo_as<v1::Entry>},
                                               {"EntryBatch", echo_as<v1::EntryBatch>},
                                               {"Handover", echo_as<v1::Handover>},
                                               {"Hello", echo_as<v1::Hello>},
                                               {"Notice", echo_as<v1::Notice>},
                                               {"PublishRequest", echo_as<v1::PublishRequest>},
                                               {"RecordGraphRequest", echo_as<v1::RecordGraphRequest>},
                                               {"Welcome", echo_as<v1::Welcome>}};
  return all;
}

}  // namespace clmux::test
