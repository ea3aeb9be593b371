#include "client/session/ring_carrier.hpp"

namespace clmux::detail {

ring_carrier::ring_carrier(common::mapping memory, common::descriptor doorbell)
    : m_memory{std::move(memory)},
      m_doorbell{std::move(doorbell)},
      m_shared{reinterpret_cast<common::channel_layout*>(m_memory.bytes().data())},
      m_channel{*m_shared} {}

void ring_carrier::write(std::string_view entry) {
  if (!m_overflow.empty() || !write_to_ring(entry)) m_overflow.emplace_back(entry.begin(), entry.end());
}

void ring_carrier::publish() {
  if (m_channel.publish_entries() && common::take_flag(m_shared->doorbell_wanted)) common::ring_doorbell(m_doorbell);
}

void ring_carrier::exchange(std::vector<common::completion_record>& completions) {
  while (!m_overflow.empty() && write_to_ring({m_overflow.front().data(), m_overflow.front().size()}))
    m_overflow.pop_front();
  m_channel.read_completions(completions);
}

void ring_carrier::want_notice(bool wanted) {
  if ((m_shared->notice_wanted.load() != 0) != wanted) m_shared->notice_wanted.store(wanted ? 1 : 0);
}

bool ring_carrier::write_to_ring(std::string_view entry) {
  if (m_channel.write_entry(entry)) return true;
  publish();
  m_shared->room_wanted.store(1);
  return m_channel.write_entry(entry);
}

}  // namespace clmux::detail
