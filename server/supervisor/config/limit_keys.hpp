#pragma once

#include <optional>
#include <span>

#include "clmux/v1/limits.pb.h"
#include "server/supervisor/config/quantity.hpp"

namespace clmux::supervisor {

/// The narrowest thing that can have a value of its own for a limit.
enum class limit_scope { session, user, node };

/// One field of v1::Limits, for the configuration and for `clmuxctl limit` alike.
struct limit_key {
  std::string_view name;
  limit_scope scope;
  quantity allowed;
  std::string_view initial;
  std::string_view example;

  [[nodiscard]] std::optional<std::uint64_t> get(const v1::Limits& limits) const;
  /// With no value, clears the field.
  void set(v1::Limits& limits, std::optional<std::uint64_t> value) const;
  /// Whether `value` permits more than `other`.
  [[nodiscard]] bool is_looser(std::uint64_t value, std::uint64_t other) const {
    return other != 0 && (value == 0 || value > other);
  }
};

std::span<const limit_key> limit_keys();
/// Null if there is none.
const limit_key* find_limit_key(std::string_view name);
/// The default of every limit.
v1::Limits default_limits();

}  // namespace clmux::supervisor
