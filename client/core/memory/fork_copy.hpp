#pragma once

#include <cstddef>
#include <span>

#include <boost/intrusive/list_hook.hpp>

namespace clmux::detail {

/// For bytes of a segment that the program has a pointer to. A forked child inherits no segment, since it would share
/// the bytes with its parent and keep them all alive. While this lives, it gets a copy of these instead, at the same
/// address and as they were at the fork. Any thread.
class copied_to_children : public boost::intrusive::list_base_hook<> {
 public:
  /// They must stay mapped for as long. There may be none.
  explicit copied_to_children(std::span<std::byte> shown);
  copied_to_children(const copied_to_children&) = delete;
  copied_to_children& operator=(const copied_to_children&) = delete;
  ~copied_to_children();

  const std::span<std::byte> bytes;
};

}  // namespace clmux::detail
