#pragma once

#include <map>
#include <set>

#include "server/supervisor/accept/client.hpp"
#include "server/supervisor/config/configuration.hpp"

namespace clmux::supervisor {

/// What limits are set for: the node, a user, a process or a session. Each member needs those before it.
struct limit_holder {
  std::optional<uid_t> user;
  std::optional<process_id> process;
  /// A session's device and label, which its successor on the next worker shares.
  std::optional<std::pair<std::uint32_t, std::string>> place;

  friend auto operator<=>(const limit_holder&, const limit_holder&) = default;
};

inline limit_holder holder_of(const client& asker) {
  return {asker.who.uid, asker.process, std::pair{asker.attach.device(), asker.attach.label()}};
}

struct limit_change {
  const limit_key* key = nullptr;
  /// Absent to undo earlier changes.
  std::optional<std::uint64_t> value;
};

/// The limits that are in force. The narrowest holder that has a value for a key decides it.
class limit_policy {
 public:
  explicit limit_policy(const configuration& config) { configure(config); }

  /// Applies a new configuration. Changes that were made with `clmuxctl limit` still hold.
  void configure(const configuration& config);

  /// For a grant's uid, these stand where a `[[user]]` entry would.
  void set_terms(uid_t grant, const v1::Limits& limits) { m_layers[{grant}].configured = limits; }
  /// Drops all that was set for a grant that has ended.
  void forget(uid_t grant);

  /// The value of every limit for that holder.
  [[nodiscard]] v1::Limits of(const limit_holder& holder) const { return resolve(holder).in_force; }

  /// Makes all of the changes, or none. The caller has checked that `author` oversees the holder's user.
  common::result<> change(const limit_holder& holder, std::span<const limit_change> changes, const peer& author);

  /// Drops what was set for processes that cannot attach again, except those in `attached`.
  void forget_departed(const std::set<process_id>& attached);

 private:
  struct layer {
    v1::Limits configured;
    /// By an administrator.
    v1::Limits granted;
    /// By the user, and so never looser than the others allow.
    v1::Limits chosen;
  };

  struct resolution {
    /// The most that the user may choose.
    v1::Limits ceiling;
    v1::Limits in_force;
  };

  [[nodiscard]] resolution resolve(const limit_holder& holder) const;
  [[nodiscard]] common::result<> check(const limit_holder& holder, const limit_change& change,
                                       const peer& author) const;

  std::map<limit_holder, layer> m_layers;
};

}  // namespace clmux::supervisor
