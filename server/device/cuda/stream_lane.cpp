#include "server/device/cuda/stream_lane.hpp"

#include <algorithm>

#include "server/device/cuda/graph.hpp"
#include "server/device/cuda/slab_pool.hpp"
#include "server/device/fed_lane.hpp"
#include "server/device/output_capture.hpp"

namespace clmux::server::cuda {
namespace {

stream_lane& lane_of(const awaited_command& awaited) { return static_cast<stream_lane&>(*awaited.on); }

bool is_latest_among(std::span<const awaited_command> all, const awaited_command& one) {
  return std::ranges::none_of(
      all, [&](const awaited_command& other) { return other.on == one.on && other.number > one.number; });
}

}  // namespace

bool stream_lane::can_await(std::span<const awaited_command> commands) const {
  return std::ranges::all_of(commands, [&](const awaited_command& each) {
    stream_lane& other = lane_of(each);
    return !is_latest_among(commands, each) || each.number + 1 == other.next_number() ||
           other.at(each.number + 1).order.follows_marker;
  });
}

void stream_lane::enqueue(const lane_order& order) {
  for (const awaited_command& each : order.on_other_lanes) {
    const std::uint64_t held = lane_of(each).next_number();
    ++lane_of(each).holds_on(held);
    m_native[next_number() % lane_depth].awaited.push_back({each, held, is_latest_among(order.on_other_lanes, each)});
  }
  batch_lane::enqueue(order);
}

/// Lanes cannot deadlock by holding each other back: each hold is lifted once the commands that were enqueued before it
/// have been submitted.
bool stream_lane::prepare(std::uint64_t number) {
  if (holds_on(number).load(std::memory_order_acquire) != 0) return false;
  native_slot& own = m_native[number % lane_depth];
  const auto is_ready = [](const join& each) {
    return lane_of(each).is_submitted(std::min(each.number + 1, each.held - 1));
  };
  if (!std::ranges::all_of(own.awaited, is_ready)) return false;

  const context& device = *m_device;
  if (at(number).order.follows_marker) {
    if (own.mark == nullptr) note(device->event_create(&own.mark, untimed_event));
    note(device->event_record(own.mark, m_own.stream));
  }
  for (const join& each : own.awaited) {
    stream_lane& other = lane_of(each);
    at(number).is_left_out |= each.is_needed && !other.at(each.number).is_taken;
    const bool is_its_last = each.number + 1 == each.held;
    if (each.is_latest && is_its_last) note(device->event_record(m_own.join, other.m_own.stream));
    if (each.is_latest)
      note(device->stream_wait(m_own.stream,
                               is_its_last ? m_own.join : other.m_native[(each.number + 1) % lane_depth].mark, 0));
    --other.holds_on(each.held);
  }
  own.awaited.clear();
  return true;
}

std::int32_t stream_lane::submit(std::uint64_t number) {
  const lane_order& order = at(number).order;
  if (std::exchange(m_rank, order.precedence) != order.precedence) {
    // What the stream already has keeps its priority.
    const stream_priority wanted{m_device->priority_of(m_rank)};
    (*m_device)->stream_set(m_own.stream, stream_priority::attribute, &wanted);
  }
  if (!order.profiled) return number < m_sent_until || send_sequence(number) ? 0 : send(*order.work);
  auto& stamps = m_native[number % lane_depth].stamps;
  for (event_handle& each : stamps) {
    if (each == nullptr) note((*m_device)->event_create(&each, 0));
  }
  note((*m_device)->event_record(stamps[0], m_own.stream));
  const std::int32_t outcome = send(*order.work);
  note((*m_device)->event_record(stamps[1], m_own.stream));
  return outcome;
}

bool stream_lane::send_sequence(std::uint64_t first) {
  // Several sessions' graphs get less done side by side than their launches do.
  if (at(first).order.has_rivals) return false;
  // Only two lengths, so that a step has few graphs wherever its launches happen to be cut.
  constexpr std::size_t longest = 8;
  std::array<const launch_command*, longest> launches{};
  std::size_t count = 0;
  std::chrono::nanoseconds expected{};
  for (const std::uint64_t end = std::min(first + longest, sure_until()); first + count < end;) {
    const lane_order& order = at(first + count).order;
    const bool needs_preparing = order.follows_marker || !m_native[(first + count) % lane_depth].awaited.empty();
    const auto* launch = std::get_if<launch_command>(order.work);
    if (launch == nullptr || order.unbatched || order.precedence != m_rank || (count != 0 && needs_preparing) ||
        (expected += order.expected) > batch_time)
      break;
    launches[count++] = launch;
    if (order.ends_batch || holds_on(first + count).load(std::memory_order_acquire) != 0) break;
  }
  count = count == longest ? longest : count >= longest / 2 ? longest / 2 : 0;
  if (count == 0 || !m_sequences.launch({launches.data(), count}, m_own.stream)) return false;
  m_sent_until = first + count;
  return true;
}

std::int32_t stream_lane::send(const command& work) {
  const context& device = *m_device;
  if (const auto* launch = std::get_if<launch_command>(&work)) {
    const std::int32_t refusal = m_calls.begin(*launch);
    return refusal != 0 ? refusal : send_calls();
  }
  if (const auto* fill = std::get_if<fill_command>(&work)) {
    m_calls.begin(*fill);
    return send_calls();
  }
  if (const auto* replay = std::get_if<replay_command>(&work))
    return as_opencl_status(static_cast<graph&>(*replay->graph->native).launch(*replay, m_own.stream));
  if (const auto* copy = std::get_if<copy_command>(&work)) {
    const box_copy box = box_of(*copy);
    return as_opencl_status(box.rows == 1 && box.slices == 1
                                ? device->copy(box.target.start, box.source.start, box.width, m_own.stream)
                                : device->copy_box(&box, m_own.stream));
  }
  const auto& transfer = std::get<transfer_command>(work);
  const address inside = address_of(*transfer.buffer, transfer.offset);
  return as_opencl_status(transfer.way == wire::direction::upload
                              ? device->upload(inside, transfer.host, transfer.size, m_own.stream)
                              : device->download(transfer.host, inside, transfer.size, m_own.stream));
}

std::int32_t stream_lane::send_calls() {
  for (bool is_first = true;; is_first = false) {
    const kernel_call& call = m_calls.current();
    const status outcome =
        (*m_device)->launch(call.function, call.grid[0], call.grid[1], call.grid[2], call.block[0], call.block[1],
                            call.block[2], call.shared_size, m_own.stream, call.parameters, nullptr);
    // The calls differ only in their groups, so what refuses one refuses the first.
    if (!is_first) note(outcome);
    if (outcome != status::success || !m_calls.advance()) return as_opencl_status(outcome);
  }
}

void stream_lane::end_batch(std::uint64_t /*first*/, std::uint64_t end) {
  note((*m_device)->stream_write(m_own.stream, m_own.flag_address, static_cast<std::uint32_t>(end), 0));
}

bool stream_lane::has_ended(std::uint64_t first, std::uint64_t /*end*/) {
  // With the context in doubt, a command may have run without its wait.
  return std::atomic_ref{*m_own.flag}.load(std::memory_order_acquire) != static_cast<std::uint32_t>(first) &&
         m_lost_with == 0;
}

std::optional<batch_lane::driver_times> stream_lane::conclude(std::uint64_t number, command_end& end) {
  const slot& done = at(number);
  end.was_refused = done.status != 0 && std::holds_alternative<launch_command>(*done.order.work);
  if (prints(*done.order.work)) {
    // The driver writes a kernel's text out when its stream is awaited. Nothing is enqueued behind such a kernel.
    note((*m_device)->stream_synchronize(m_own.stream));
    end.output = take_standard_output();
  }
  if (!done.order.profiled || !done.is_taken) return std::nullopt;
  const auto& [before, after] = m_native[number % lane_depth].stamps;
  float milliseconds = 0;
  if ((*m_device)->event_elapsed(&milliseconds, before, after) != status::success) return std::nullopt;
  return driver_times{.duration_ns = static_cast<std::uint64_t>(std::max(0.0, milliseconds * 1e6))};
}

std::int32_t stream_lane::check_context() {
  if (const status state = (*m_device)->stream_query(m_own.stream); state != status::not_ready) note(state);
  return m_lost_with;
}

void stream_lane::note(status given) {
  if (given != status::success && m_lost_with == 0) m_lost_with = as_opencl_status(given);
}

common::result<std::vector<std::unique_ptr<lane>>> make_lanes(const context& device, const call_setup& setup,
                                                              std::size_t count, std::size_t feeders,
                                                              std::chrono::microseconds spin) {
  void* flags = nullptr;
  address flags_address = 0;
  status outcome = device->host_allocate(&flags, count * common::cache_line, mapped_host_memory);
  if (outcome == status::success) outcome = device->host_address(&flags_address, flags, 0);
  if (auto pinned = device.check(outcome, "pin memory for completion flags"); !pinned) return common::pass_on(pinned);

  std::vector<std::shared_ptr<feeder>> threads(std::min(feeders, count));
  for (auto& each : threads) each = std::make_shared<feeder>();
  std::vector<std::vector<batch_lane*>> fed(threads.size());
  std::vector<std::unique_ptr<lane>> lanes;
  for (std::size_t index = 0; index < count; ++index) {
    const std::size_t offset = index * common::cache_line;
    stream_lane::resources own{.flag = new (static_cast<std::byte*>(flags) + offset) std::uint32_t{},
                               .flag_address = flags_address + offset};
    outcome = device->stream_create(&own.stream, non_blocking_stream, device.priority_of(usual_rank));
    if (outcome == status::success) outcome = device->event_create(&own.join, untimed_event);
    if (auto made = device.check(outcome, fmt::format("create {} streams (set fewer `lanes`)", count)); !made)
      return common::pass_on(made);
    auto made = std::make_unique<fed_lane<stream_lane>>(threads[index % threads.size()], device, setup, own);
    fed[index % threads.size()].push_back(made.get());
    lanes.push_back(std::move(made));
  }
  for (std::size_t index = 0; index < threads.size(); ++index) threads[index]->start(std::move(fed[index]), spin);
  return lanes;
}

}  // namespace clmux::server::cuda
