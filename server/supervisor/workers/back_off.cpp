#include "server/supervisor/workers/back_off.hpp"

#include <algorithm>

namespace clmux::supervisor {
namespace {

using common::clock;
using std::chrono::milliseconds;

constexpr unsigned free_failures = 3;
constexpr milliseconds first_delay{100};
constexpr milliseconds longest_delay{5000};
/// A worker that has served for this long ends a run of failures.
constexpr std::chrono::seconds healthy_spell{5};
/// A run of failures is also forgotten after this long with no further failure.
constexpr std::chrono::seconds memory{30};

milliseconds delay_after(unsigned failures) {
  if (failures <= free_failures) return {};
  return std::min(first_delay * (1 << std::min(failures - free_failures - 1, 16U)), longest_delay);
}

}  // namespace

milliseconds back_off::note_failure(const tenancy& key, clock::time_point started,
                                    std::optional<clock::time_point> ready, bool has_new_suspect) {
  const auto now = clock::now();
  record& entry = m_records[key];
  if (ready && now - *ready >= healthy_spell) entry.failures = 0;
  // Under `session` isolation workers run side by side. If one fault kills several, that counts as one failure.
  if (started >= entry.latest && !has_new_suspect) ++entry.failures;
  const milliseconds wait = delay_after(entry.failures);
  entry.latest = now;
  entry.next_start = now + wait;
  entry.failed_at_start = !ready;
  entry.recovered = false;
  entry.timer = m_loop.after(wait, [this, key, &entry] {
    // The loop's idea of the time may lag, so that this runs a little early.
    entry.next_start = clock::now();
    entry.timer = m_loop.after(memory, [this, key] {
      m_records.erase(key);
      m_on_change();
    });
    m_on_change();
  });
  return wait;
}

void back_off::note_ready(const tenancy& key) {
  if (const auto found = m_records.find(key); found != m_records.end()) found->second.recovered = true;
}

milliseconds back_off::delay(const tenancy& key) const {
  const auto found = m_records.find(key);
  if (found == m_records.end()) return {};
  return std::max(std::chrono::ceil<milliseconds>(found->second.next_start - clock::now()), milliseconds{});
}

bool back_off::awaits_recovery(const tenancy& key) const {
  const auto found = m_records.find(key);
  return found != m_records.end() && !found->second.recovered;
}

bool back_off::holds_back(std::uint32_t device) const {
  return std::any_of(m_records.begin(), m_records.end(), [&](const auto& each) {
    const record& entry = each.second;
    return each.first.device == device && each.first.role != worker_role::spare && !entry.recovered &&
           (entry.failed_at_start || entry.next_start > clock::now());
  });
}

}  // namespace clmux::supervisor
