#pragma once

#include <cstddef>
#include <cstdint>

#include "common/base/ids.hpp"
#include "common/os/descriptor.hpp"

namespace clmux::server {

/// Holds descriptors of device memory outside the worker, so that the memory outlives it. Any thread but the dispatch
/// thread; any call may block.
class slab_keeper {
 public:
  struct slab {
    /// As in `internal::Slab`.
    std::uint64_t name = 0;
    std::size_t size = 0;
    common::descriptor file;
  };

  virtual ~slab_keeper() = default;

  /// If it fails, so does a later `claim`.
  virtual void keep(common::session_id owner, const slab& kept) = 0;
  /// The slab that has that byte, which an earlier worker made for the owner's process. It stays kept.
  virtual common::result<slab> claim(common::session_id owner, std::uint64_t inside) = 0;
  /// Returns once the descriptor has been closed.
  virtual void release(common::session_id owner, std::uint64_t name) = 0;
};

}  // namespace clmux::server
