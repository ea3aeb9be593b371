#include "server/supervisor/config/limit_keys.hpp"

#include <algorithm>
#include <array>

#include "common/protocol/constants.hpp"
#include "server/shared/ledger.hpp"

namespace clmux::supervisor {
namespace {

constexpr quantity up_to(std::uint64_t most) { return {measure::count, 1, most}; }

constexpr quantity or_off(quantity allowed) {
  allowed.optional = true;
  return allowed;
}

/// A user's ledger also has lines for shared workers, and for workers that are on their way out.
constexpr std::uint64_t spare_ledger_lines = 64;

constexpr std::array keys{
    limit_key{"session_memory", limit_scope::session, or_off(any_size), "off", "4 GiB"},
    limit_key{"user_memory", limit_scope::user, or_off(any_size), "off", "16 GiB"},
    limit_key{"user_sessions", limit_scope::user, up_to(1'000'000), "4096", "100"},
    limit_key{"user_workers", limit_scope::user, up_to(server::memory_ledger::max_workers - spare_ledger_lines), "64",
              "8"},
    limit_key{"session_objects", limit_scope::session, up_to(1'000'000'000), "1000000", "10000"},
    limit_key{"source_size", limit_scope::session, any_size, "64 MiB", "1 MiB"},
    limit_key{"binary_size", limit_scope::session, any_size, "2 GiB", "512 MiB"},
    limit_key{"message_size", limit_scope::session, {measure::size, 1024, common::max_rpc_size}, "64 MiB", "4 MiB"},
    limit_key{"build_time", limit_scope::session, any_time, "10 min", "2 min"},
    limit_key{"kernel_time", limit_scope::session, or_off(any_time), "off", "60 s"},
    limit_key{"weight", limit_scope::session, up_to(10'000), "1", "3"},
    limit_key{"priority", limit_scope::session, any_level, "normal", "high"},
    limit_key{"program_cache", limit_scope::node, any_size, "256 MiB", "1 GiB"},
    limit_key{"lease_time", limit_scope::node, any_time, "60 s", "60 s"},
    limit_key{"orphan_time", limit_scope::node, any_time, "10 s", "10 s"},
    limit_key{"drain_time", limit_scope::node, any_time, "5 s", "5 s"},
    limit_key{"hello_time", limit_scope::node, any_time, "10 s", "10 s"},
    limit_key{"suspect_time", limit_scope::node, or_off(any_time), "30 s", "30 s"},
};

const google::protobuf::FieldDescriptor* field_of(const limit_key& key) {
  return v1::Limits::descriptor()->FindFieldByName(std::string{key.name});
}

}  // namespace

std::optional<std::uint64_t> limit_key::get(const v1::Limits& limits) const {
  const auto* field = field_of(*this);
  if (!v1::Limits::GetReflection()->HasField(limits, field)) return std::nullopt;
  if (field->enum_type() != nullptr) return v1::Limits::GetReflection()->GetEnumValue(limits, field);
  return v1::Limits::GetReflection()->GetUInt64(limits, field);
}

void limit_key::set(v1::Limits& limits, std::optional<std::uint64_t> value) const {
  const auto* field = field_of(*this);
  if (!value) return v1::Limits::GetReflection()->ClearField(&limits, field);
  if (field->enum_type() != nullptr)
    return v1::Limits::GetReflection()->SetEnumValue(&limits, field, static_cast<int>(*value));
  v1::Limits::GetReflection()->SetUInt64(&limits, field, *value);
}

std::span<const limit_key> limit_keys() { return keys; }

const limit_key* find_limit_key(std::string_view name) {
  const auto* found = std::find_if(keys.begin(), keys.end(), [&](const limit_key& key) { return key.name == name; });
  return found == keys.end() ? nullptr : found;
}

v1::Limits default_limits() {
  v1::Limits limits;
  for (const limit_key& key : keys) key.set(limits, parse_quantity(key.initial, key.allowed).value());
  return limits;
}

}  // namespace clmux::supervisor
