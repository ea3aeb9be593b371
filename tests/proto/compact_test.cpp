// The compact messages against protobuf's own.

#include <random>

#include <google/protobuf/util/message_differencer.h>
#include <gtest/gtest.h>

#include "clmux/v1/handover.pb.h"
#include "clmux/v1/handshake.pb.h"
#include "clmux/v1/objects.pb.h"
#include "tests/proto/compact_echo.hpp"

namespace clmux::test {
namespace {

namespace protobuf = google::protobuf;
using field = protobuf::FieldDescriptor;

std::unique_ptr<protobuf::Message> empty_message(const std::string& name) {
  // Naming one message of a file links all of them in.
  const auto* pool = v1::Hello::descriptor()->file()->pool();
  EXPECT_EQ(pool, v1::Handover::descriptor()->file()->pool());
  const protobuf::Descriptor* type = pool->FindMessageTypeByName("clmux.v1." + name);
  if (type == nullptr) throw std::runtime_error{"there is no " + name};
  return std::unique_ptr<protobuf::Message>{protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New()};
}

/// Zero, small, huge and negative numbers are all likely.
std::uint64_t any_number(std::mt19937_64& random) { return random() % 4 == 0 ? 0 : random() >> random() % 8 * 8; }

// NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it.
void fill(protobuf::Message& message, std::mt19937_64& random, int depth) {
  const protobuf::Reflection& access = *message.GetReflection();
  for (int index = 0; index < message.GetDescriptor()->field_count(); ++index) {
    const field* each = message.GetDescriptor()->field(index);
    const bool adds = each->is_repeated();
    for (auto count = random() % (adds ? 4 : 2); count != 0; --count) {
      const std::uint64_t number = any_number(random);
      const auto put = [&](auto add, auto set, auto value) { (access.*(adds ? add : set))(&message, each, value); };
      using reflection = protobuf::Reflection;
      switch (each->cpp_type()) {
        case field::CPPTYPE_BOOL: put(&reflection::AddBool, &reflection::SetBool, number % 2 != 0); break;
        case field::CPPTYPE_INT32: put(&reflection::AddInt32, &reflection::SetInt32, static_cast<int>(number)); break;
        case field::CPPTYPE_ENUM:
          put(&reflection::AddEnumValue, &reflection::SetEnumValue, static_cast<int>(number));
          break;
        case field::CPPTYPE_UINT32:
          put(&reflection::AddUInt32, &reflection::SetUInt32, static_cast<std::uint32_t>(number));
          break;
        case field::CPPTYPE_UINT64: put(&reflection::AddUInt64, &reflection::SetUInt64, number); break;
        case field::CPPTYPE_STRING: {
          const std::string text(number % 200, static_cast<char>(random() % 128));
          adds ? access.AddString(&message, each, text) : access.SetString(&message, each, text);
          break;
        }
        case field::CPPTYPE_MESSAGE:
          if (depth > 0)
            fill(adds ? *access.AddMessage(&message, each) : *access.MutableMessage(&message, each), random, depth - 1);
          break;
        default: FAIL() << each->full_name() << " has a type that this test does not fill";
      }
    }
  }
}

TEST(compact_messages, read_what_protobuf_writes_and_write_what_it_reads) {
  std::mt19937_64 random{13};  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  for (const auto& [name, through_compact] : compact_echoes()) {
    for (int round = 0; round < 200; ++round) {
      const auto made = empty_message(name);
      fill(*made, random, 5);
      const std::string bytes = made->SerializeAsString();
      const auto expected = empty_message(name);
      const auto found = empty_message(name);
      ASSERT_TRUE(expected->ParseFromString(bytes) && found->ParseFromString(through_compact(bytes).value()));
      ASSERT_TRUE(protobuf::util::MessageDifferencer::Equals(*expected, *found)) << name << made->DebugString();
    }
  }
}

TEST(compact_messages, refuse_a_message_that_is_cut_where_protobuf_does) {
  std::mt19937_64 random{14};  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  for (const auto& [name, through_compact] : compact_echoes()) {
    for (int round = 0; round < 100; ++round) {
      const auto made = empty_message(name);
      fill(*made, random, 3);
      std::string bytes = made->SerializeAsString();
      bytes.resize(random() % (bytes.size() + 1));
      ASSERT_EQ(through_compact(bytes).has_value(), made->ParseFromString(bytes)) << name << ' ' << round;
    }
  }
}

TEST(compact_messages, skip_the_fields_of_a_later_release) {
  v1::Welcome known;
  known.set_version(7);
  v1::Welcome later = known;
  protobuf::UnknownFieldSet& added = *v1::Welcome::GetReflection()->MutableUnknownFields(&later);
  added.AddVarint(1000, 1);
  added.AddFixed32(1001, 2);
  added.AddFixed64(1002, 3);
  added.AddLengthDelimited(1003, "text");
  EXPECT_EQ(compact_echoes().at("Welcome")(later.SerializeAsString()), known.SerializeAsString());
}

TEST(compact_messages, refuse_nesting_past_a_hundred) {
  const auto parses_at = [](int depth) {
    v1::BuildRequest outer;
    v1::BuildRequest* inner = &outer;
    for (; depth != 0; --depth) inner = inner->add_inputs();
    return compact_echoes().at("BuildRequest")(outer.SerializeAsString()).has_value();
  };
  EXPECT_TRUE(parses_at(100));
  EXPECT_FALSE(parses_at(101));
}

}  // namespace
}  // namespace clmux::test
