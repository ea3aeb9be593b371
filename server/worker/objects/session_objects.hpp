#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "server/worker/objects/lasting_total.hpp"
#include "server/worker/objects/pins.hpp"
#include "server/worker/scheduler/replay.hpp"

namespace clmux::server {

inline tl::unexpected<common::error> session_has_ended() {
  return common::fail(common::error_code::device_lost, "the session has ended");
}

/// One session's objects of one kind, by the client's numbers. RPC threads add them; the dispatch thread uses them.
template <typename Id, typename Object>
class object_table {
 public:
  explicit object_table(const char* kind) : m_kind{kind} {}

  common::result<> add(std::uint64_t number, std::shared_ptr<Object> object) {
    const std::lock_guard lock{m_mutex};
    if (m_closed) return session_has_ended();
    if (number == 0 || m_objects.contains(Id{number})) {
      return common::fail(common::error_code::invalid, "{} {} cannot be made: its number is 0 or in use", m_kind,
                          number);
    }
    m_objects.emplace(Id{number}, std::move(object));
    return {};
  }

  [[nodiscard]] common::result<std::shared_ptr<Object>> find(std::uint64_t number) const {
    const std::lock_guard lock{m_mutex};
    const auto found = m_objects.find(Id{number});
    if (found == m_objects.end()) return unknown(number);
    return found->second;
  }

  common::result<std::shared_ptr<Object>> take(std::uint64_t number) {
    const std::lock_guard lock{m_mutex};
    auto entry = m_objects.extract(Id{number});
    if (!entry) return unknown(number);
    return std::move(entry.mapped());
  }

  /// Gives up all of them, and refuses any that a call in progress would add.
  std::unordered_map<Id, std::shared_ptr<Object>> close() {
    const std::lock_guard lock{m_mutex};
    m_closed = true;
    return std::exchange(m_objects, {});
  }

  [[nodiscard]] std::size_t size() const {
    const std::lock_guard lock{m_mutex};
    return m_objects.size();
  }

 private:
  [[nodiscard]] tl::unexpected<common::error> unknown(std::uint64_t number) const {
    if (m_closed) return session_has_ended();
    return common::fail(common::error_code::invalid, "the session has no {} {}", m_kind, number);
  }

  const char* m_kind;
  mutable std::mutex m_mutex;
  std::unordered_map<Id, std::shared_ptr<Object>> m_objects;
  bool m_closed = false;
};

struct segment_range {
  std::span<std::byte> bytes;
  std::shared_ptr<client_segment> segment;
};

struct session_objects {
  object_table<common::segment_id, client_segment> segments{"segment"};
  object_table<common::buffer_id, device_buffer> buffers{"buffer"};
  object_table<common::program_id, const built_program> programs{"program"};
  object_table<common::graph_id, const recorded_graph> graphs{"recorded graph"};
  // These count what the client has released too, while a command, a graph or a buffer keeps it.
  lasting_total buffer_bytes;
  lasting_total mapped_segments;
  /// Commands and edges.
  lasting_total recorded_parts;

  /// What the limit `session_objects` bounds.
  [[nodiscard]] std::uint64_t count() const { return buffers.size() + programs.size() + recorded_parts.value(); }

  [[nodiscard]] common::result<segment_range> find_range(std::uint64_t number, std::uint64_t offset,
                                                         std::uint64_t size) const {
    auto segment = segments.find(number);
    if (!segment) return common::pass_on(segment);
    const std::span<std::byte> bytes = (*segment)->bytes();
    if (offset > bytes.size() || size > bytes.size() - offset)
      return common::fail(common::error_code::invalid, "{} bytes at {} are not a range of segment {}", size, offset,
                          number);
    return segment_range{bytes.subspan(offset, size), std::move(*segment)};
  }

  void close() {
    graphs.close();
    buffers.close();
    segments.close();
    programs.close();
  }
};

}  // namespace clmux::server
