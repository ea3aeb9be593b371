#include "server/supervisor/workers/ledgers.hpp"

namespace clmux::supervisor {

ledger_line::ledger_line(std::shared_ptr<ledger> owner, std::uint32_t number)
    : m_ledger{std::move(owner)}, m_number{number} {
  m_ledger->taken[m_number] = true;
}

ledger_line::~ledger_line() {
  m_ledger->record->lines[m_number] = 0;
  m_ledger->taken[m_number] = false;
}

common::result<std::unique_ptr<ledger_line>> ledgers::take_line(uid_t user) {
  std::erase_if(m_ledgers, [](const auto& entry) { return entry.second.expired(); });
  auto ledger = m_ledgers[user].lock();
  if (!ledger) {
    auto record = shared_record<server::memory_ledger>::create();
    if (!record) return common::pass_on(record);
    m_ledgers[user] = ledger = std::make_shared<ledger_line::ledger>(ledger_line::ledger{std::move(*record)});
  }
  for (std::uint32_t number = 0; number < ledger->taken.size(); ++number) {
    if (!ledger->taken[number]) return std::make_unique<ledger_line>(ledger, number);
  }
  return common::fail(common::error_code::limit_exceeded, "cannot give one user more than {} workers",
                      ledger->taken.size());
}

}  // namespace clmux::supervisor
