#pragma once

#include "server/device/cuda/context.hpp"
#include "server/device/slab_keeper.hpp"

namespace clmux::server::cuda {

/// One of the driver's allocations, where it is mapped.
struct slab {
  common::session_id owner{};
  address start = 0;
  std::size_t size = 0;
  /// What its keeper knows it by, or 0.
  std::uint64_t name = 0;
  allocation_handle memory{};
};

/// The driver's calls that make and free slabs. None stalls a launch. Any thread but the dispatch thread.
class slab_source {
 public:
  static common::result<slab_source> create(const context& device);
  /// Before the first slab.
  void keep_with(slab_keeper& keeper) { m_keeper = &keeper; }

  /// Of slabs' sizes and addresses.
  [[nodiscard]] std::size_t granularity() const { return m_granularity; }
  /// It may give other addresses than those that are wanted.
  [[nodiscard]] common::result<address> reserve(address wanted, std::size_t size) const;
  /// False if those addresses are taken.
  [[nodiscard]] common::result<bool> reserve_exactly(address wanted, std::size_t size) const;
  void unreserve(address start, std::size_t size) const { (*m_device)->address_free(start, size); }

  /// Gives `wanted` new memory, cleared, in addresses that are reserved. Its name becomes 0 if it cannot be kept.
  [[nodiscard]] common::result<> make(slab& wanted) const;
  /// As `slab_keeper::claim`.
  [[nodiscard]] common::result<slab_keeper::slab> claim(common::session_id owner, std::uint64_t inside) const;
  /// Gives `wanted` memory that was claimed, as it is.
  [[nodiscard]] common::result<> adopt(slab& wanted, const common::descriptor& file) const;
  /// When it returns, the driver has the memory back.
  void release(const slab& done) const;

 private:
  explicit slab_source(const context& device) : m_device{&device} {}

  /// If it fails, it releases the memory.
  [[nodiscard]] status map(const slab& wanted) const;
  void unmap(const slab& done) const;

  const context* m_device;
  std::size_t m_granularity = 0;
  /// For clearing, which must not wait for anybody's kernels.
  stream_handle m_stream = nullptr;
  slab_keeper* m_keeper = nullptr;
};

tl::unexpected<common::error> device_is_full(std::size_t size);
tl::unexpected<common::error> memory_was_not_kept();

}  // namespace clmux::server::cuda
