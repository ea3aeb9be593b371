#include "client/session/ring_carrier.hpp"

namespace clmux::detail {

ring_carrier::ring_carrier(common::mapping memory, common::descriptor doorbell)
    : m_memory{std::move(memory)},
      m_doorbell{std::move(doorbell)},
      m_shared{reinterpret_cast<common::channel_layout*>(m_memory.bytes().data())},
      m_channel{*m_shared} {}

void ring_carrier::send(std::string_view entry) {
  if (!m_overflow.empty() || !write(entry)) m_overflow.emplace_back(entry);
}

void ring_carrier::exchange(std::vector<common::completion_record>& completions) {
  while (!m_overflow.empty() && write(m_overflow.front())) m_overflow.pop_front();
  m_channel.read_completions(completions);
}

void ring_carrier::want_notice(bool wanted) {
  if ((m_shared->notice_wanted.load() != 0) != wanted) m_shared->notice_wanted.store(wanted ? 1 : 0);
}

bool ring_carrier::write(std::string_view entry) {
  if (!m_channel.write_entry(entry)) {
    m_shared->room_wanted.store(1);
    if (!m_channel.write_entry(entry)) return false;
  }
  if (common::take_flag(m_shared->doorbell_wanted)) common::ring_doorbell(m_doorbell);
  return true;
}

}  // namespace clmux::detail
