#pragma once

#include <memory>
#include <utility>

#include "common/os/descriptor.hpp"

namespace clmux::detail {

// A child that is forked after the library's first use is **cut off**: it has the library's objects, but none of its
// threads, mappings or locks, and so cannot use clmux.

/// From now on, a forked child is cut off.
void note_first_use();

bool is_cut_off();

/// While this lives, a forked child closes the descriptor, so that it keeps neither a session nor memory alive.
class closed_in_children {
 public:
  explicit closed_in_children(int descriptor);
  closed_in_children(const closed_in_children&) = delete;
  closed_in_children& operator=(const closed_in_children&) = delete;
  ~closed_in_children();
};

struct parent_only_file {
  explicit parent_only_file(common::descriptor owned) : file{std::move(owned)} {}

  common::descriptor file;
  closed_in_children guard{file.get()};
};

/// As `make_shared`, for an object that a child which is cut off must never destroy.
template <typename T, typename... Args>
std::shared_ptr<T> make_parent_owned(Args&&... args) {
  return {new T{std::forward<Args>(args)...}, [](T* object) {
            if (!is_cut_off()) delete object;
          }};
}

}  // namespace clmux::detail
