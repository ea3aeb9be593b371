#include "client/core/recovery/attachment.hpp"

#include <map>

#include "client/core/recovery/connection_watcher.hpp"

namespace clmux::detail {

attachment& attachment::to(const std::string& directory, const v1::Device& device) {
  static auto& mutex = *new std::mutex;
  static auto& known = *new std::map<std::tuple<std::string, std::uint32_t, std::string, bool>, attachment>;
  const std::lock_guard lock{mutex};
  return known.try_emplace({directory, device.index(), device.name(), device.in_place()}, directory, device)
      .first->second;
}

common::result<std::shared_ptr<link>> attachment::attached() {
  if (auto live = live_link()) return live;
  note_first_use();
  const std::lock_guard attaching{m_attach_mutex};
  if (auto live = live_link()) return live;
  if (m_current && m_current->was_expelled) return tl::unexpected{*m_current->ended_by};
  return connection_watcher::get().attach(m_directory, m_device).map([&](std::shared_ptr<link> made) {
    const std::lock_guard lock{m_mutex};
    m_current = made;
    return made;
  });
}

std::shared_ptr<link> attachment::live_link() const {
  const std::lock_guard lock{m_mutex};
  return m_current && !m_current->has_ended ? m_current : nullptr;
}

}  // namespace clmux::detail
