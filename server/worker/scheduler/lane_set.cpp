#include "server/worker/scheduler/lane_set.hpp"

#include <algorithm>
#include <utility>

namespace clmux::server {
namespace {

/// How long a lane whose ends nobody awaits may go without a new command before its batch is closed.
constexpr std::chrono::microseconds flush_delay{200};
/// A branch that would wait behind less work than this gains less than its fork and its join cost.
constexpr std::chrono::microseconds least_worth_a_fork{20};

/// The most commands that a lane may hold, this one included. Enqueued work cannot be recalled, so this bounds how long
/// another session waits for its turn.
std::size_t depth_for(const command& work, forecast::duration expected) {
  if (expected <= batch_time) return lane_depth;
  return std::holds_alternative<transfer_command>(work) ? 2 : lane_depth / 2;
}

/// The commands in the driver that a job must follow, directly or through markers.
class predecessors {
 public:
  struct entry {
    const job_state* node;
    bool is_needed;
  };

  explicit predecessors(const job_state& node) { add_those_of(node, true); }

  /// Empty if the job must wait until it is free.
  [[nodiscard]] std::span<const entry> all() const {
    return m_gave_up ? std::span<const entry>{} : std::span{m_found.data(), m_found.size()};
  }
  [[nodiscard]] bool has_markers() const { return m_markers_left != most_markers; }

 private:
  void add_those_of(const job_state& node, bool is_needed) {
    node.for_each_unfinished([&](const job_state::edge& edge) {
      const bool needs = is_needed && edge.passes_failure;
      if (edge.from->lane != nullptr) return m_found.push_back({edge.from, needs});
      m_gave_up = m_gave_up || m_markers_left-- == 0 || (needs && edge.from->doomed_by());
      if (!m_gave_up) add_those_of(*edge.from, needs);
    });
  }

  boost::container::small_vector<entry, 8, common::pooled<entry>> m_found;
  static constexpr int most_markers = 16;
  int m_markers_left = most_markers;
  bool m_gave_up = false;
};

}  // namespace

void lane_state::park(common::node_id node) {
  if (parked.size() != parked.capacity() && std::ranges::find(parked, node) == parked.end()) parked.push_back(node);
}

lane_set::lane_set(std::vector<std::unique_ptr<lane>> lanes, activity_record& record, forecast::duration brief,
                   bool forks, std::function<void()> on_busy)
    : m_lanes(lanes.size()), m_brief{brief}, m_forks{forks}, m_on_busy{std::move(on_busy)} {
  for (std::size_t index = 0; index < lanes.size(); ++index) {
    m_lanes[index].native = std::move(lanes[index]);
    m_lanes[index].record = &record.lanes.at(index);
  }
}

/// Prefers a lane of the right kind. The lane that is kept for transfers comes last, since no kernel could follow
/// there.
lane_state* lane_set::find_idle(bool for_kernel, bool profiled, lane_state* preferred) {
  const bool wants_profiling = profiled || m_lanes.front().native->profiles();
  if (preferred != nullptr && preferred->running.empty() && preferred->native->profiles() == wants_profiling)
    return preferred;

  lane_state* other_kind = nullptr;
  for (lane_state& candidate : all().subspan(1)) {
    if (!candidate.running.empty()) continue;
    if (!profiled || candidate.native->profiles()) return &candidate;
    if (other_kind == nullptr) other_kind = &candidate;
  }
  const bool may_use_first = (!for_kernel || m_lanes.size() == 1) && m_lanes.front().running.empty();
  return other_kind == nullptr && may_use_first ? &m_lanes.front() : other_kind;
}

std::optional<lane_place> lane_set::find_behind(const session_state& owner, const job_state& node,
                                                forecast::duration expected) {
  // While a transfer that is not pinned waits for a kernel, NVIDIA's driver holds back those of every other queue.
  const auto* transfer = std::get_if<transfer_command>(&node.work);
  if (transfer != nullptr && !transfer->is_pinned()) return std::nullopt;

  const predecessors earlier{node};
  if (earlier.all().empty()) return std::nullopt;
  const job_state* latest = earlier.all().front().node;
  for (const auto& [each, is_needed] : earlier.all()) {
    if (each->lane == latest->lane && each->number > latest->number) latest = each;
  }
  lane_state& target = *latest->lane;
  const job_state& tail = *target.running.back();
  // A wait in the driver would count towards `kernel_time`. A driver that forks also stamps only a command's length,
  // so the worker must see a profiled one's predecessors end to know when it began.
  const bool may_await = !owner.timed && !(m_forks && node.profiled);
  if (&tail != latest && may_await) {
    lane_place branch;
    for (const auto& [each, is_needed] : earlier.all())
      branch.on_other_lanes.push_back({each->lane->native.get(), each->number, is_needed});
    branch.lane = find_for_branch(*latest, node, {branch.on_other_lanes.data(), branch.on_other_lanes.size()});
    if (branch.lane != nullptr) return branch;
  }
  lane_place place{.lane = &target,
                   .shares_lane = &tail != latest,
                   .follows_marker = earlier.has_markers() && &tail == latest && has_lanes_to_spare()};
  for (const auto& [each, is_needed] : earlier.all()) {
    if (each->lane != &target) {
      place.on_other_lanes.push_back({each->lane->native.get(), each->number, is_needed});
    } else if (is_needed) {
      place.needs |= std::uint64_t{1} << (tail.number - each->number);
    }
  }
  // No kernel may block the lane for transfers.
  if (!place.on_other_lanes.empty() &&
      (!target.native->can_await({place.on_other_lanes.data(), place.on_other_lanes.size()}) || !may_await ||
       is_for_transfers(target))) {
    for (const auto& [each, is_needed] : earlier.all()) each->lane->park(node.id);
    return std::nullopt;
  }
  // Kernels under a lease may be joined by pipes, and then one would never end without the other.
  if (place.shares_lane && (node.leased || !may_share(*latest))) return std::nullopt;
  if ((tail.kernel && tail.kernel->prints) || (node.profiled && !target.native->profiles()) ||
      (node.kernel && is_for_transfers(target)))
    return std::nullopt;
  if (target.running.size() < depth_for(node.work, expected)) return place;
  target.park(node.id);
  return std::nullopt;
}

lane_state* lane_set::find_for_branch(const job_state& predecessor, const job_state& node,
                                      std::span<const awaited_command> earlier) {
  if (!m_forks || node.leased || !has_lanes_to_spare()) return nullptr;
  const auto& running = predecessor.lane->running;
  forecast::duration ahead{};
  for (auto later = running.rbegin(); *later != &predecessor; ++later) ahead += (*later)->length.expected;
  lane_state* idle = ahead >= least_worth_a_fork ? find_idle(true, node.profiled) : nullptr;
  return idle != nullptr && idle->native->can_await(earlier) ? idle : nullptr;
}

/// Whether a job should queue behind the commands that follow its predecessor on a lane, rather than wait for the
/// predecessor to end. That end is seen only with the end of its batch, so two branches always share a lane for that
/// long. More branches share one only if all are brief.
bool lane_set::may_share(const job_state& predecessor) const {
  const auto& running = predecessor.lane->running;
  forecast::duration total{};
  bool all_brief = true;
  bool has_other_branch = false;
  for (auto later = running.rbegin(); *later != &predecessor; ++later) {
    // No forecast covers that wait.
    if ((*later)->awaits_other_lanes) return false;
    total += (*later)->length.expected;
    all_brief &= (*later)->length.expected <= m_brief;
    has_other_branch |= (*later)->shares_lane;
  }
  return all_brief || (total <= batch_time && !has_other_branch);
}

void lane_set::enqueue(session_state& owner, job_state& node, const lane_place& place, time_point now) {
  lane_state& target = *place.lane;
  // Recorded first, since the driver may crash or stall in the call.
  node.number = target.record->started.load(std::memory_order_relaxed);
  const launch_command* first = node.find_launch([](const launch_command& /*any*/) { return true; });
  target.record->commands[node.number % lane_depth].store(
      owner.id, owner.pid, owner.uid, first != nullptr ? first->signature().name() : std::string_view{},
      node.length.expected <= batch_time, first != nullptr ? first->program->hash : program_hash{});
  target.record->started.store(node.number + 1, std::memory_order_release);
  if (target.running.empty()) m_on_busy();

  target.native->enqueue({.work = &node.work,
                          .needs = place.needs,
                          .on_other_lanes = {place.on_other_lanes.data(), place.on_other_lanes.size()},
                          .expected = node.length.expected,
                          .profiled = node.profiled,
                          .unbatched = node.profiled || (owner.timed && node.kernel),
                          .ends_batch = node.awaited,
                          .follows_marker = place.follows_marker,
                          .alone = m_busy == 0,
                          .has_rivals = m_busy > owner.account.lanes(),
                          .precedence = rank_of(std::min(node.priority, owner.account.priority()), node.is_long)});

  node.lane = &target;
  node.lane_index = static_cast<std::uint32_t>(&target - m_lanes.data());
  node.shares_lane = place.shares_lane;
  node.awaits_other_lanes = !place.on_other_lanes.empty();
  node.follows = !target.running.empty();
  if (node.follows || node.awaits_other_lanes) node.ready_ns = common::to_nanoseconds(now);
  if (!node.follows) {
    ++m_busy;
    target.owner = &owner;
    target.oldest_since = now;
    if (!is_for_transfers(target)) owner.last_lane = &target;
  }
  target.running.push_back(&node);
  target.unflushed_since = now;
  m_needs_flush = true;
}

std::optional<command_end> lane_set::take_oldest(lane_state& from, time_point now) {
  std::optional<command_end> end = from.native->poll();
  if (!end) return end;
  job_state& node = *from.running.front();
  from.running.pop_front();
  if (from.running.empty()) --m_busy;
  if (node.follows) node.ready_ns = std::max(node.ready_ns, from.last_end_ns);
  from.last_end_ns = end->end_ns;
  from.oldest_since = now;
  from.record->ended.store(node.number + 1, std::memory_order_release);
  return end;
}

void lane_set::flush(time_point now, bool is_urgent) {
  if (!std::exchange(m_needs_flush, false)) return;
  for (lane_state& each : m_lanes) {
    if (!each.unflushed_since) continue;
    // With no commands left, its owner may have gone.
    const bool is_due = each.running.empty() || now - *each.unflushed_since >= flush_delay || each.owner->awaits_ends();
    if (each.native->flush(is_urgent || is_due)) each.unflushed_since.reset();
    m_needs_flush |= each.unflushed_since.has_value();
  }
}

std::int32_t lane_set::check_context(std::optional<time_point> stalled_since) {
  for (lane_state& candidate : m_lanes) {
    if (candidate.running.empty() || (stalled_since && candidate.oldest_since > *stalled_since)) continue;
    if (const std::int32_t status = candidate.native->check_context(); status != 0) return status;
  }
  return stalled_since ? 0 : m_lanes.front().native->check_context();
}

bool lane_set::would_drain_within(common::clock::duration time, time_point now) const {
  return std::ranges::all_of(m_lanes, [&](const lane_state& candidate) {
    forecast::duration expected{};
    for (const job_state* node : candidate.running) expected += node->length.expected;
    return candidate.running.empty() || std::max(expected, now - candidate.oldest_since) <= time;
  });
}

bool lane_set::are_all_leased() const {
  return std::ranges::all_of(m_lanes, [&](const lane_state& candidate) {
    return is_for_transfers(candidate) ||
           std::ranges::any_of(candidate.running, [](const job_state* node) { return node->kernel && node->leased; });
  });
}

std::optional<common::node_id> lane_set::oldest_kernel(std::size_t lane, std::uint64_t number) const {
  const lane_state& state = m_lanes.at(lane);
  const auto found = std::ranges::find_if(state.running, [](job_state* node) { return node->kernel.has_value(); });
  if (found == state.running.end() || state.record->ended != number) return std::nullopt;
  return (*found)->whole != nullptr ? (*found)->whole->id : (*found)->id;
}

}  // namespace clmux::server
