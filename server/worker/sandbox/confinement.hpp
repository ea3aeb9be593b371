#pragma once

#include <string>

#include "clmux/internal/supervision.pb.h"
#include "common/base/result.hpp"
#include "server/worker/sandbox/driver_cache.hpp"
#include "server/worker/sandbox/landlock.hpp"

namespace clmux::server {

/// What one worker may reach. Use it before any thread starts and before a driver loads: it changes the environment,
/// and Landlock misses the threads that already exist.
class confinement {
 public:
  /// Gives up root's capabilities, prepares the driver's cache and chooses the paths. A device's first worker logs
  /// what the administrator should mend.
  static common::result<confinement> plan(const internal::Start& settings);

  /// Confines this process and its descendants for good, as far as the kernel can and the configuration wants.
  [[nodiscard]] common::result<v1::Confinement> enter() const;

  /// Directories that it may write, and that its user's next worker normally gets too.
  [[nodiscard]] const driver_cache& cache() const { return m_cache; }
  /// The same for two workers only if a driver that works in one's confinement works in the other's.
  [[nodiscard]] const std::string& fingerprint() const { return m_fingerprint; }

 private:
  confinement() = default;

  bool m_off = false;
  path_grants m_grants;
  driver_cache m_cache;
  std::string m_fingerprint;
};

}  // namespace clmux::server
