#pragma once

#include "clmux/internal/drains.pb.h"
#include "server/supervisor/workers/worker_pool.hpp"

namespace clmux::supervisor {

/// Drains and resumes the pool's devices, and keeps those orders for the next daemon. It belongs to the loop's thread.
class drains {
 public:
  explicit drains(worker_pool& pool) : m_pool{pool} {}

  /// Carries out the orders in the directory's file, which exists only while some device is drained.
  common::result<> keep_in(const std::string& directory);

  void set(std::uint32_t device, drain drained);
  /// Waits for the disk.
  [[nodiscard]] common::result<> save() const;

 private:
  worker_pool& m_pool;
  std::string m_path;
  /// Also for devices that are missing, as one that is being mended may be.
  internal::DrainList m_orders;
};

}  // namespace clmux::supervisor
