#pragma once

#include <cstdint>
#include <memory>

#include "common/os/segment.hpp"
#include "server/shared/ledger.hpp"

namespace clmux::server {

/// This worker's line in one user's ledger. Any thread.
class user_memory {
 public:
  static common::result<std::shared_ptr<user_memory>> open(const common::descriptor& ledger, std::uint32_t line);

  /// A `limit` of 0 is none.
  common::result<> charge(std::uint64_t size, std::uint64_t limit);
  void release(std::uint64_t size) { ledger().lines[m_line] -= size; }

 private:
  user_memory(common::mapping memory, std::uint32_t line) : m_memory{std::move(memory)}, m_line{line} {}

  [[nodiscard]] memory_ledger& ledger() const { return *reinterpret_cast<memory_ledger*>(m_memory.bytes().data()); }

  common::mapping m_memory;
  std::uint32_t m_line;
};

}  // namespace clmux::server
