#pragma once

#include <mutex>

#include "client/core/graph/runtime.hpp"

namespace clmux::detail {

/// The library's own thread. It watches the sessions' sockets, reads completions when no other thread would, and gives
/// back memory that has gone unused. Any thread may call it.
class connection_watcher {
 public:
  /// It serves the process's runtime, and is never destroyed.
  static connection_watcher& get();

  common::result<std::shared_ptr<link>> attach(const std::string& directory, const v1::Device& device);

 private:
  explicit connection_watcher(runtime& process) : m_process{&process} {}

  common::result<> start();
  [[noreturn]] void run();
  /// The milliseconds until it is next due, or -1.
  int trim_when_due();
  void read_notices(const std::shared_ptr<link>& through, const std::shared_ptr<connection>& worker);

  runtime* m_process;
  std::mutex m_start_mutex;
  /// Tells the thread to look again. It does not change once the thread has started.
  common::descriptor m_doorbell;
  /// The thread's.
  std::optional<common::clock::time_point> m_trim_at;
};

}  // namespace clmux::detail
