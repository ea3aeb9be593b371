#pragma once

#include <cstdint>
#include <memory>

#include "common/os/segment.hpp"
#include "common/protocol/constants.hpp"
#include "server/device/command.hpp"
#include "server/shared/ledger.hpp"
#include "server/worker/objects/lasting_total.hpp"

namespace clmux::server {

/// This worker's line in one user's ledger. Any thread.
class user_memory {
 public:
  static common::result<std::shared_ptr<user_memory>> open(const common::descriptor& ledger, std::uint32_t line);

  /// A `limit` of 0 is none.
  common::result<> charge(std::uint64_t size, std::uint64_t limit);
  void release(std::uint64_t size) { ledger().lines[m_line] -= size; }
  /// Of all the user's workers.
  [[nodiscard]] std::uint64_t total() const { return ledger().total(); }

 private:
  user_memory(common::mapping memory, std::uint32_t line) : m_memory{std::move(memory)}, m_line{line} {}

  [[nodiscard]] memory_ledger& ledger() const { return *reinterpret_cast<memory_ledger*>(m_memory.bytes().data()); }

  common::mapping m_memory;
  std::uint32_t m_line;
};

/// Whether a buffer of `size` bytes may count as `used_size`: see `v1::CreateBufferRequest::used_size`.
inline bool is_rounding(std::uint64_t used_size, std::uint64_t size) {
  return used_size != 0 && used_size <= size && size <= common::size_class(used_size);
}

/// What one buffer counts towards its user's memory, and its session's, for as long as this lives.
class buffer_charge {
 public:
  /// The ledger has been charged already. `in_session` is null for a buffer that sessions share.
  buffer_charge(std::shared_ptr<user_memory> ledger, lasting_total::share in_session, std::uint64_t size)
      : m_ledger{std::move(ledger)}, m_in_session{std::move(in_session)}, m_size{size} {}
  buffer_charge(const buffer_charge&) = delete;
  buffer_charge& operator=(const buffer_charge&) = delete;
  ~buffer_charge() { m_ledger->release(m_size); }

  [[nodiscard]] std::uint64_t size() const { return m_size; }
  /// The new size is within the memory that the buffer already has, so no limit is checked. Only the dispatch thread
  /// calls it.
  void resize(std::uint64_t size) {
    // Unsigned arithmetic makes this a charge if the buffer grows.
    m_ledger->release(std::exchange(m_size, size) - size);
    m_in_session->resize(size);
  }

 private:
  std::shared_ptr<user_memory> m_ledger;
  lasting_total::share m_in_session;
  std::uint64_t m_size;
};

}  // namespace clmux::server
