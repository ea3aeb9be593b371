#pragma once

#include <sys/types.h>

#include <bitset>
#include <map>
#include <memory>

#include "server/shared/ledger.hpp"
#include "server/supervisor/workers/shared_record.hpp"

namespace clmux::supervisor {

/// One worker's line in one user's ledger. Destroy it once the worker has been reaped: that zeroes the line.
class ledger_line {
 public:
  struct ledger {
    shared_record<server::memory_ledger> record;
    std::bitset<server::memory_ledger::max_workers> taken;
  };

  ledger_line(std::shared_ptr<ledger> owner, std::uint32_t number);
  ledger_line(const ledger_line&) = delete;
  ledger_line& operator=(const ledger_line&) = delete;
  ~ledger_line();

  [[nodiscard]] std::uint32_t number() const { return m_number; }
  /// For a line that no worker writes.
  void set(std::uint64_t bytes) { m_ledger->record->lines[m_number] = bytes; }
  [[nodiscard]] const common::descriptor& segment() const { return m_ledger->record.segment(); }

 private:
  std::shared_ptr<ledger> m_ledger;
  std::uint32_t m_number;
};

/// Each user's ledger, which lasts while any of its lines is taken.
class ledgers {
 public:
  common::result<std::unique_ptr<ledger_line>> take_line(uid_t user);

 private:
  std::map<uid_t, std::weak_ptr<ledger_line::ledger>> m_ledgers;
};

}  // namespace clmux::supervisor
