#pragma once

#include <map>

#include "server/supervisor/accept/socket_directory.hpp"
#include "server/supervisor/config/limit_policy.hpp"
#include "server/supervisor/event_loop.hpp"

namespace clmux::supervisor {

/// Accepts connections, turns away those that may not or cannot stay, and waits for each of the others' Hellos.
/// It belongs to the loop's thread.
class acceptor {
 public:
  struct handlers {
    std::function<void(caller, const v1::Hello&)> on_hello;
    /// For a connection to `control.sock`, which does not block.
    std::function<void(common::descriptor)> on_anonymous;
  };

  /// Connections to a socket are accepted while this lasts.
  struct entrance {
    watch arrivals;
    /// Runs while no descriptor at all is free, and `arrivals` is off.
    watch pause;
    bool warned = false;
  };

  acceptor(event_loop& loop, const access_rules& access, const limit_policy& limits, handlers notify)
      : m_loop{loop}, m_access{access}, m_limits{limits}, m_notify{std::move(notify)} {}

  /// The sockets must outlive this.
  common::result<> open(const socket_directory& sockets);
  /// The socket must outlive the entrance.
  common::result<std::unique_ptr<entrance>> open_grant(const common::descriptor& socket,
                                                       const std::shared_ptr<const v1::Grant>& grant);
  /// Refuses that user's connections whose Hello has not been read.
  void refuse_visitors(uid_t user, const common::error& cause);
  /// Leaves new connections in the queues of the daemon's own sockets.
  void close() {
    m_sessions = {};
    m_control = {};
  }

 private:
  struct visitor {
    caller guest;
    /// Whether its descriptor is in the reserve, which new clients may not use: see descriptor_budget.hpp.
    bool in_reserve = false;
    watch input;
    watch deadline;
  };

  /// Empty if there is no connection to take now.
  common::descriptor accept(const common::descriptor& socket, entrance& door, int flags);
  void await_hello(common::descriptor connection, const std::shared_ptr<const v1::Grant>& grant = {});
  /// Returns whether the connection no longer waits here.
  bool read_hello(std::uint64_t arrival);
  /// Unless its Hello has just come.
  void turn_away(std::uint64_t arrival, const common::error& cause);
  /// The oldest of the visitors that `counts` picks, if there are more than `most`.
  [[nodiscard]] std::optional<std::uint64_t> surplus(std::size_t most,
                                                     const std::function<bool(const visitor&)>& counts) const;

  event_loop& m_loop;
  const access_rules& m_access;
  const limit_policy& m_limits;
  handlers m_notify;
  entrance m_sessions;
  entrance m_control;
  /// In the order of their arrival.
  std::map<std::uint64_t, visitor> m_visitors;
  std::uint64_t m_last_arrival = 0;
  bool m_warned_of_shortage = false;
};

}  // namespace clmux::supervisor
