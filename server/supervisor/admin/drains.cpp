#include "server/supervisor/admin/drains.hpp"

#include <unistd.h>

#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "server/supervisor/admin/state_file.hpp"

namespace clmux::supervisor {

common::result<> drains::keep_in(const std::string& directory) {
  m_path = directory + "/drains.pb";
  const auto bytes = read_state_file(m_path);
  if (!bytes)
    return common::fail(common::error_code::runtime, "{}: give it to the daemon's user, or remove it",
                        bytes.error().message);
  if (*bytes && !m_orders.ParseFromString(**bytes)) {
    m_orders.Clear();
    return set_aside(m_path).map([](const std::string& aside) {
      spdlog::error("the list of drained devices is damaged, so all are open; the file is now {}",
                    common::printable(aside));
    });
  }
  for (const device_state& device : m_pool.devices()) {
    const v1::Device& listed = device.plan.start.device();
    const auto order = std::ranges::find(m_orders.drains(), listed.id(), &internal::Drain::device_id);
    if (order == m_orders.drains().end()) continue;
    std::set<process_id> incumbents;
    for (const internal::Drain::Process& each : order->incumbents())
      incumbents.insert({static_cast<pid_t>(each.pid()), each.started()});
    m_pool.set_drained(listed.index(), order->evict() ? drain::everyone : drain::newcomers, std::move(incumbents));
    spdlog::warn("{} is still drained: open it with `clmuxctl resume {}`", device.text(), listed.index());
  }
  return {};
}

void drains::set(std::uint32_t device, drain drained) {
  const std::string& id = m_pool.devices().at(device).plan.start.device().id();
  const auto earlier = std::ranges::find(m_orders.drains(), id, &internal::Drain::device_id);
  if (earlier != m_orders.drains().end()) m_orders.mutable_drains()->erase(earlier);
  if (drained == drain::no) return m_pool.set_drained(device, drained, {});

  std::set<process_id> incumbents = m_pool.users_of(device);
  internal::Drain& order = *m_orders.add_drains();
  order.set_device_id(id);
  order.set_evict(drained == drain::everyone);
  for (const process_id& each : incumbents) {
    if (!each.started) continue;
    internal::Drain::Process& kept = *order.add_incumbents();
    kept.set_pid(static_cast<std::uint32_t>(each.pid));
    kept.set_started(*each.started);
  }
  m_pool.set_drained(device, drained, std::move(incumbents));
}

common::result<> drains::save() const {
  if (!m_orders.drains().empty()) return write_state_file(m_path, m_orders.SerializeAsString());
  if (::unlink(m_path.c_str()) == 0 || errno == ENOENT) return {};
  return common::fail_system("cannot remove drains.pb");
}

}  // namespace clmux::supervisor
