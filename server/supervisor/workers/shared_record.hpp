#pragma once

#include "common/os/segment.hpp"

namespace clmux::supervisor {

/// A `Record`, all zeros at first, in a segment that workers map too.
template <typename Record>
class shared_record {
 public:
  static common::result<shared_record> create() {
    return common::create_segment(sizeof(Record)).and_then([](common::descriptor segment) {
      return common::mapping::open(segment).map([&](common::mapping memory) {
        return shared_record{std::move(segment), std::move(memory)};
      });
    });
  }

  Record& operator*() const { return *reinterpret_cast<Record*>(m_memory.bytes().data()); }
  Record* operator->() const { return &**this; }

  [[nodiscard]] const common::descriptor& segment() const { return m_segment; }
  /// For when no other process needs to map it.
  void close_segment() { m_segment.reset(); }

 private:
  shared_record(common::descriptor segment, common::mapping memory)
      : m_segment{std::move(segment)}, m_memory{std::move(memory)} {}

  common::descriptor m_segment;
  common::mapping m_memory;
};

}  // namespace clmux::supervisor
