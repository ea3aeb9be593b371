#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "clmux/internal/supervision.pb.h"
#include "server/shared/activity.hpp"

namespace clmux::supervisor {

enum class worker_role : std::uint8_t {
  /// It serves all of its isolation domain's sessions that have not been set apart.
  shared,
  /// These two serve one process: one that runs a suspect, or one whose long kernels held others up.
  suspect,
  long_kernels,
  /// It serves nobody, and stands ready to become any of the others.
  spare,
};

/// A **tenancy** says whom a worker serves on a device, and in what role. The successive workers of one tenancy share a
/// record of failures.
struct tenancy {
  std::uint32_t device = 0;
  /// A `peer::worker_uid`. Absent under `shared` isolation.
  std::optional<uid_t> uid;
  std::string label;
  worker_role role = worker_role::shared;
  /// For that role: the program.
  server::program_hash suspect{};
  /// Set for the workers that sessions move to. The others have their device's.
  std::optional<internal::Backend> backend;

  /// The tenancy of the shared worker, in which the isolation domain's sessions start.
  [[nodiscard]] tenancy home() const { return {device, uid, label}; }
  /// On the same back end.
  [[nodiscard]] tenancy with_role(worker_role other, server::program_hash program = {}) const {
    return {device, uid, label, other, program, backend};
  }
  [[nodiscard]] bool is_apart() const { return role == worker_role::suspect || role == worker_role::long_kernels; }

  friend auto operator<=>(const tenancy&, const tenancy&) = default;
};

}  // namespace clmux::supervisor
