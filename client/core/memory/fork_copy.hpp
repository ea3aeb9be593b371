#pragma once

#include <cstddef>
#include <span>

#include <boost/intrusive/list_hook.hpp>

namespace clmux::detail {

/// Gives a forked child a copy of some bytes of a segment, at the same address and as they were at the fork. It is for
/// bytes that the program has a pointer to. A child inherits no segment itself, since it would share the bytes with its
/// parent and keep them all alive. Any thread.
class copied_to_children : public boost::intrusive::list_base_hook<> {
 public:
  /// The bytes must stay mapped while this lives. The span may be empty.
  explicit copied_to_children(std::span<std::byte> shown);
  copied_to_children(const copied_to_children&) = delete;
  copied_to_children& operator=(const copied_to_children&) = delete;
  ~copied_to_children();

  const std::span<std::byte> bytes;
};

}  // namespace clmux::detail
