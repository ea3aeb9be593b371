#pragma once

#include <map>

#include "common/base/clock.hpp"
#include "server/supervisor/event_loop.hpp"
#include "server/supervisor/workers/tenancy.hpp"

namespace clmux::supervisor {

/// Spaces out the workers of each tenancy whose workers keep failing. It belongs to the loop's thread.
class back_off {
 public:
  /// `on_change` runs when time alone has changed an answer.
  back_off(event_loop& loop, task on_change) : m_loop{loop}, m_on_change{std::move(on_change)} {}

  /// For a worker that was started, and perhaps became ready, at these times. Returns the new `delay`. A failure that
  /// `has_new_suspect` does not lengthen that, since the next worker will not run the suspect.
  std::chrono::milliseconds note_failure(const tenancy& key, common::clock::time_point started,
                                         std::optional<common::clock::time_point> ready, bool has_new_suspect);
  void note_ready(const tenancy& key);

  /// How long the next worker must wait.
  [[nodiscard]] std::chrono::milliseconds delay(const tenancy& key) const;
  /// Whether a worker has failed lately, and none has become ready since.
  [[nodiscard]] bool awaits_recovery(const tenancy& key) const;
  /// Whether any tenancy of the device must wait, or has lately been unable to open it.
  [[nodiscard]] bool holds_back(std::uint32_t device) const;

 private:
  struct record {
    unsigned failures = 0;
    common::clock::time_point latest;
    common::clock::time_point next_start;
    bool failed_at_start = false;
    bool recovered = false;
    /// Until `next_start`, and then until the record is forgotten.
    watch timer;
  };

  event_loop& m_loop;
  task m_on_change;
  std::map<tenancy, record> m_records;
};

}  // namespace clmux::supervisor
