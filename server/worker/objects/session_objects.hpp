#pragma once

#include <memory>

#include "server/worker/objects/lasting_total.hpp"
#include "server/worker/objects/pins.hpp"
#include "server/worker/objects/spare_buffers.hpp"
#include "server/worker/scheduler/replay.hpp"

namespace clmux::server {

struct segment_range {
  std::span<std::byte> bytes;
  std::shared_ptr<client_segment> segment;
};

struct session_objects {
  using segment_table = object_table<common::segment_id, client_segment>;

  segment_table segments{"segment"};
  /// Launches hold this. At the close it gets the memory that their kernels may still reach through pointers.
  using held_memory = std::vector<std::shared_ptr<const void>>;
  const std::shared_ptr<held_memory> reachable = std::make_shared<held_memory>();
  buffer_table buffers{"buffer"};
  spare_buffers spares{buffers};
  object_table<common::program_id, const built_program> programs{"program"};
  object_table<common::graph_id, const recorded_graph> graphs{"recorded graph"};
  // These count what the client has released too, while a command, a graph or a buffer keeps it.
  lasting_total buffer_bytes;
  lasting_total mapped_segments;
  /// Commands and edges.
  lasting_total recorded_parts;

  /// What the limit `session_objects` bounds.
  [[nodiscard]] std::uint64_t count() const {
    const std::uint64_t all = buffers.size() + programs.size() + recorded_parts.value();
    return all - std::min(all, spares.total().count);
  }

  [[nodiscard]] common::result<segment_range> find_range(common::segment_id id, std::uint64_t offset,
                                                         std::uint64_t size) const {
    auto segment = segments.find(id);
    if (!segment) return common::pass_on(segment);
    const std::span<std::byte> bytes = (*segment)->bytes();
    if (offset > bytes.size() || size > bytes.size() - offset)
      return common::fail(common::error_code::invalid, "{} bytes at {} are not a range of segment {}", size, offset,
                          common::raw(id));
    return segment_range{bytes.subspan(offset, size), std::move(*segment)};
  }

  void close() {
    graphs.close();
    const bool has_launches = reachable.use_count() > 1;
    for (const auto& [id, buffer] : buffers.close()) {
      if (has_launches && buffer->has_shared_address) reachable->push_back(buffer);
    }
    for (const auto& [id, segment] : segments.close()) {
      if (has_launches && segment->address().start != 0) reachable->push_back(segment);
    }
    programs.close();
  }
};

}  // namespace clmux::server
