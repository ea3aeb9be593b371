#include "server/worker/objects/spare_buffers.hpp"

#include <algorithm>

namespace clmux::server {

using common::buffer_id;

common::result<> spare_buffers::set_aside(const v1::SetAside& request) {
  const buffer_id id{request.buffer()};
  const auto buffer = m_buffers->find(id);
  if (!buffer) return common::pass_on(buffer);
  const std::lock_guard lock{m_mutex};
  const auto clashes = [&](const spare& other) { return other.buffer == id || other.slot == request.slot(); };
  if (m_shared == nullptr || request.slot() >= common::spare_slots || request.ticket() == 0 || (*buffer)->read_only ||
      std::ranges::any_of(m_spares, clashes))
    return common::fail(common::error_code::invalid, "buffer {} cannot be set aside in slot {}", request.buffer(),
                        request.slot());
  m_spares.push_back({id, request.slot(), request.ticket(), (*buffer)->charge->size()});
  return {};
}

common::result<> spare_buffers::reuse(const v1::Reuse& request) {
  const buffer_id id{request.buffer()};
  const std::lock_guard lock{m_mutex};
  const auto buffer = m_buffers->find(id);
  if (!buffer) return common::pass_on(buffer);
  if (std::erase_if(m_spares, [&](const spare& each) { return each.buffer == id; }) == 0 ||
      !is_rounding(request.used_size(), (*buffer)->host.size()))
    return common::fail(common::error_code::invalid, "buffer {} is not a spare for {} bytes", request.buffer(),
                        request.used_size());
  (*buffer)->charge->resize(request.used_size());
  return {};
}

void spare_buffers::forget(buffer_id buffer) {
  const std::lock_guard lock{m_mutex};
  std::erase_if(m_spares, [&](const spare& each) { return each.buffer == buffer; });
}

bool spare_buffers::take_back() {
  const std::lock_guard lock{m_mutex};
  return 0 != std::erase_if(m_spares, [&](const spare& each) {
           std::uint64_t ticket = each.ticket;
           if (!m_shared->spare_tickets[each.slot].compare_exchange_strong(ticket, 0)) return false;
           static_cast<void>(m_buffers->take(each.buffer));
           return true;
         });
}

void spare_buffers::refuse(bool refused) {
  if (m_shared != nullptr) m_shared->spares_refused.store(refused ? 1 : 0);
  if (refused) take_back();
}

spare_buffers::totals spare_buffers::total() const {
  const std::lock_guard lock{m_mutex};
  totals sum{.count = m_spares.size()};
  for (const spare& each : m_spares) sum.bytes += each.bytes;
  return sum;
}

}  // namespace clmux::server
