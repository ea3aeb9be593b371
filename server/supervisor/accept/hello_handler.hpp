#pragma once

#include <list>

#include "server/supervisor/admin/rpc_server.hpp"
#include "server/supervisor/workers/worker_pool.hpp"

namespace clmux::supervisor {

/// Answers each Hello, or sends its caller on. It belongs to the loop's thread.
class hello_handler {
 public:
  hello_handler(event_loop& loop, worker_pool& pool, rpc_server& rpc, v1::DeviceList devices)
      : m_loop{loop}, m_pool{pool}, m_rpc{rpc}, m_devices{std::move(devices)} {}

  void receive(caller guest, const v1::Hello& hello);
  /// For when workers have been reaped.
  void answer_inquiries();

 private:
  /// A caller that waits for a worker to be reaped.
  struct inquiry {
    caller asker;
    std::uint64_t worker = 0;
    watch deadline;
  };

  /// A caller that may use the Admin service.
  struct admission {
    caller holder;
    /// A copy of the gRPC server's end of the connection, by which to cut it.
    common::descriptor rpc_end;
    watch farewell;
  };

  common::result<> direct(caller& guest, const v1::Hello& hello);
  common::result<> attach(caller& guest, v1::Hello::Attach request);
  common::result<> administer(caller& guest);
  void inquire(caller guest, std::uint64_t pid);
  /// Null if it has been reaped, or is not the asker's to see.
  [[nodiscard]] const worker* find_worker(std::uint64_t pid, const peer& asker) const;
  void tell_exit(const caller& asker, std::uint64_t pid) const;

  event_loop& m_loop;
  worker_pool& m_pool;
  rpc_server& m_rpc;
  v1::DeviceList m_devices;
  std::list<inquiry> m_inquiries;
  std::list<admission> m_admissions;
  std::uint64_t m_last_admission = 0;
};

}  // namespace clmux::supervisor
