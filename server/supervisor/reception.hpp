#pragma once

#include <map>

#include "server/supervisor/rpc_server.hpp"
#include "server/supervisor/socket_directory.hpp"
#include "server/supervisor/worker_pool.hpp"

namespace clmux::supervisor {

/// Accepts connections, reads each one's Hello, and answers it or sends the client on. It belongs to the loop's thread.
class reception {
 public:
  reception(event_loop& loop, worker_pool& pool, rpc_server& rpc, v1::DeviceList devices)
      : m_loop{loop}, m_pool{pool}, m_rpc{rpc}, m_devices{std::move(devices)} {}

  /// The sockets must outlive this.
  common::result<> open(const socket_directory& sockets);

 private:
  struct entrance {
    watch arrivals;
    /// Runs while descriptors are short, and `arrivals` is off.
    watch pause;
    bool warned = false;
  };

  /// A connection that has not sent its Hello, or an administrator's.
  struct visitor {
    common::descriptor connection;
    watch input;
    watch deadline;
  };

  /// Empty if there is no connection to take now.
  common::descriptor accept(const common::descriptor& socket, entrance& door, int flags);
  void serve_anonymously(common::descriptor connection);
  /// Null if the connection had to be closed.
  visitor* keep(common::descriptor connection, task on_input);
  void await_hello(common::descriptor connection);
  void read_hello(int number);
  common::result<> direct(client& caller, const v1::Hello& hello);
  common::result<> attach(client& caller, const v1::Hello::Attach& request);
  common::result<> administer(client& caller);

  event_loop& m_loop;
  worker_pool& m_pool;
  rpc_server& m_rpc;
  v1::DeviceList m_devices;
  entrance m_sessions;
  entrance m_control;
  /// By descriptor number.
  std::map<int, visitor> m_visitors;
};

}  // namespace clmux::supervisor
