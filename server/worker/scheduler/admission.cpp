#include "server/worker/scheduler/admission.hpp"

#include <algorithm>

namespace clmux::server {

using common::session_id;

std::optional<session_id> admission::review(time_point now, std::span<const ready_kernel> waiting) {
  m_next_review.reset();
  review_holder(now, waiting);
  const std::optional<session_id> granted = review_requests(waiting);
  // The new lease's clock may have to start at once.
  if (granted) review_again_at(now);
  review_image(now, waiting);
  review_printing(waiting);
  return granted;
}

bool admission::allows(const ready_kernel& kernel) const {
  if (!lease_allows(kernel) || !image_allows(kernel)) return false;
  return !kernel.traits.prints || (m_printer == kernel.session ? !m_printer_closing : m_printing == 0);
}

bool admission::allows_pipelining(session_id session, const kernel_traits& traits) const {
  return traits.image == 0 && !traits.prints && (!has_leases() || holds_lease(session));
}

void admission::started(session_id session, const kernel_traits& traits) {
  running_kernels& running = m_running[session];
  ++running.all;
  if (traits.leased) ++running.leased;
  ++m_all_running;
  if (traits.prints) {
    ++m_printing;
    m_printer = session;
  }
}

void admission::ended(session_id session, const kernel_traits& traits, time_point now) {
  running_kernels& running = m_running.at(session);
  if (traits.leased) --running.leased;
  if (--running.all == 0) m_running.erase(session);
  --m_all_running;
  if (traits.prints) --m_printing;
  m_image_last_used = now;
  if (!m_image_loaded) m_image_loaded = now;
}

void admission::request_lease(session_id session, time_point now) {
  if (std::ranges::find(m_requests, session, &lease_request::session) == m_requests.end())
    m_requests.push_back({session, now});
}

void admission::release_lease(session_id session) {
  std::erase_if(m_requests, [&](const lease_request& request) { return request.session == session; });
  if (m_holder == session) m_ending = true;
}

bool admission::lease_allows(const ready_kernel& kernel) const {
  if (m_holder) return holds_lease(kernel.session);
  return m_requests.empty() || m_requests.front().session == kernel.session || kernel.since <= m_requests.front().since;
}

bool admission::image_allows(const ready_kernel& kernel) const {
  return kernel.traits.image == 0 || (kernel.traits.image == m_image && !m_image_closing);
}

admission::running_kernels admission::running_of(session_id session) const {
  const auto count = m_running.find(session);
  return count != m_running.end() ? count->second : running_kernels{};
}

void admission::review_holder(time_point now, std::span<const ready_kernel> waiting) {
  m_just_expired.reset();
  if (!m_holder) return;
  if (m_contended_at) m_kept_waiting += now - *m_contended_at;
  if (!m_ending && m_contended_at && m_kept_waiting >= m_lease_time) {
    m_ending = true;
    m_just_expired = m_holder;
  }
  if (m_ending && running_of(*m_holder).leased == 0) {
    m_holder.reset();
    m_contended_at.reset();
    if (!m_requests.empty()) m_requests.front().since = now;
    return;
  }
  const auto is_anothers = [&](const auto& waiter) { return waiter.session != *m_holder; };
  const bool contended = std::ranges::any_of(m_requests, is_anothers) || std::ranges::any_of(waiting, is_anothers);
  m_contended_at = contended ? std::optional{now} : std::nullopt;
  if (!contended) return;
  constexpr duration least_grace = std::chrono::seconds{2};
  const duration limit = m_ending ? m_lease_time + std::max(m_lease_time, least_grace) : m_lease_time;
  m_stuck = m_ending && m_kept_waiting >= limit;
  if (!m_stuck) review_again_at(now + (limit - m_kept_waiting));
}

std::optional<session_id> admission::review_requests(std::span<const ready_kernel> waiting) {
  if (m_holder || m_requests.empty()) return std::nullopt;
  const session_id next = m_requests.front().session;
  const auto goes_first = [&](const ready_kernel& kernel) { return kernel.session != next && lease_allows(kernel); };
  if (m_all_running != running_of(next).all || std::ranges::any_of(waiting, goes_first)) return std::nullopt;
  m_requests.pop_front();
  m_holder = next;
  m_ending = false;
  m_kept_waiting = {};
  return next;
}

void admission::review_image(time_point now, std::span<const ready_kernel> waiting) {
  const ready_kernel* rival = nullptr;
  bool has_work = false;
  for (const ready_kernel& kernel : waiting) {
    if (kernel.traits.image == 0 || !lease_allows(kernel)) continue;
    if (kernel.traits.image == m_image) {
      has_work = true;
    } else if (rival == nullptr || kernel.since < rival->since) {
      rival = &kernel;
    }
  }
  m_image_closing = false;
  if (rival == nullptr) return;
  // A lease holder's running kernels may be waiting for the very kernels that closing would hold back.
  if (m_image_loaded && !(m_holder && running_of(*m_holder).leased != 0)) {
    const time_point turn_end = std::max(rival->since, *m_image_loaded) + image_turn;
    m_image_closing = now >= turn_end;
    if (!m_image_closing) review_again_at(turn_end);
  }
  if (m_all_running != 0 || (has_work && !m_image_closing)) return;
  // A session that launches and waits has its next kernel on the way.
  if (const time_point linger_end = m_image_last_used + image_linger; !m_image_closing && now < linger_end) {
    review_again_at(linger_end);
    return;
  }
  m_image = rival->traits.image;
  m_image_closing = false;
  m_image_loaded.reset();
}

void admission::review_printing(std::span<const ready_kernel> waiting) {
  m_printer_closing = std::ranges::any_of(waiting, [&](const ready_kernel& kernel) {
    return kernel.traits.prints && kernel.session != m_printer && lease_allows(kernel) && image_allows(kernel);
  });
}

void admission::review_again_at(time_point time) { m_next_review = std::min(m_next_review.value_or(time), time); }

}  // namespace clmux::server
