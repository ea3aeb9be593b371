#include "server/worker/session/build_meter.hpp"

#include "common/base/clock.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::server {

std::uint64_t build_meter::begin() {
  const std::lock_guard lock{m_mutex};
  const std::uint64_t now_ns = common::now_ns();
  if (m_waiting++ == 0) m_since_ns = now_ns;
  return now_ns;
}

void build_meter::end(std::uint64_t start_ns, const built_program* program, bool was_compiled) {
  const std::lock_guard lock{m_mutex};
  const std::uint64_t now_ns = common::now_ns();
  if (--m_waiting == 0) m_time_ns += now_ns - m_since_ns;
  ++m_builds;
  m_has_ended_one = true;
  if (!m_keeps_spans) return;
  // They wait for the session's next report, and builds alone cause none.
  constexpr int most_spans = 4096;
  if (m_spans.spans_size() == most_spans) return m_spans.set_dropped(m_spans.dropped() + 1);
  v1::Span& span = *m_spans.add_spans();
  span.set_kind(v1::COMMAND_KIND_BUILD);
  span.set_start_ns(start_ns);
  span.set_duration_ns(now_ns - start_ns);
  span.set_failed(program == nullptr);
  span.set_cached(program != nullptr && !was_compiled);
  if (program != nullptr && !program->kernels.empty())
    span.set_kernel(program->kernels.front().name().substr(0, common::max_symbol_size));
  if (program == nullptr) return;
  // No other build has a name, and `clmuxctl profile` relies on that.
  if (m_seen.contains(program->hash)) span.set_name("repeated build");
  constexpr std::size_t most_seen = 4096;
  if (m_seen.size() < most_seen) m_seen.insert(program->hash);
}

void build_meter::cut_short() {
  const std::lock_guard lock{m_mutex};
  if (m_waiting == 0 || !m_keeps_spans) return;
  v1::Span& span = *m_spans.add_spans();
  span.set_kind(v1::COMMAND_KIND_BUILD);
  span.set_start_ns(m_since_ns);
  span.set_duration_ns(common::now_ns() - m_since_ns);
  span.set_failed(true);
  m_keeps_spans = false;
}

bool build_meter::is_waiting() const {
  const std::lock_guard lock{m_mutex};
  return m_waiting != 0;
}

void build_meter::add_to(v1::SessionUsage& usage) const {
  const std::lock_guard lock{m_mutex};
  usage.set_builds(m_builds);
  usage.set_build_time_ns(m_time_ns + (m_waiting != 0 ? common::now_ns() - m_since_ns : 0));
}

void build_meter::keep_spans(bool wanted) {
  const std::lock_guard lock{m_mutex};
  m_keeps_spans = wanted;
}

bool build_meter::has_news() const {
  const std::lock_guard lock{m_mutex};
  return m_waiting != 0 || m_has_ended_one;
}

v1::SpanList build_meter::take_spans() {
  const std::lock_guard lock{m_mutex};
  m_has_ended_one = false;
  return std::exchange(m_spans, {});
}

}  // namespace clmux::server
