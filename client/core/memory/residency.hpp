#pragma once

#include "client/core/memory/range_map.hpp"

namespace clmux::detail {

/// Somewhere that a buffer's bytes can be: its segment, or the memory of one session's discrete device.
enum class place : std::uint64_t { segment = 0 };

/// What `residency` needs of the graph.
class transfer_planner {
 public:
  virtual ~transfer_planner() = default;

  /// False once the session has ended.
  [[nodiscard]] virtual bool is_reachable(place device) const = 0;
  /// `writers` are the nodes last known to write the range there.
  virtual node_ref download(place device, byte_range range, const dependency_list& writers,
                            const dependency_list& arrivals) = 0;
  virtual node_ref upload(place device, byte_range range, const dependency_list& after) = 0;
};

struct holder {
  place where{};
  /// The transfer that brings the bytes there, if any.
  node_ref arrival;

  bool operator==(const holder&) const = default;
};

/// Where some bytes are.
struct whereabouts {
  /// In the order of their places. Empty for bytes that have never been written, which need no moving.
  common::pooled_vector<holder> holders;
  node_ref writer;
  /// Whether `writer` needs nothing of what was there.
  bool overwritten = false;

  /// Forgets the nodes that have succeeded.
  void tidy() {
    for (holder& each : holders) {
      if (each.arrival && each.arrival->has_succeeded()) each.arrival.reset();
    }
    if (!writer || !writer->has_succeeded()) return;
    writer.reset();
    overwritten = false;
  }
  bool operator==(const whereabouts&) const = default;
};

/// Which places hold each byte of a buffer, or will once known nodes have ended. It is told of a node when that becomes
/// sendable, since commands need not run in the order of submission.
class residency {
 public:
  /// Without `keeps_downloads`, a download does not make the segment a holder. That is for memory whose writers may
  /// still be running.
  residency(std::size_t size, bool segment_has_contents, bool keeps_downloads);

  /// Plans the transfers of what is stale at `where`, and adds those that a reader there must follow. Fetch for all of
  /// a node's uses before claiming for any. False if some of the contents were only on a device that is gone.
  [[nodiscard]] bool fetch(byte_range range, place where, transfer_planner& planner, dependency_list& into) {
    return settled_at(where) != nullptr || fetch_pieces(range, where, planner, into);
  }
  /// Makes `where` the only holder, and adds the transfers that the writer must not overtake. With a null `writer`,
  /// the range keeps the one that it had.
  void claim(byte_range range, use_kind kind, place where, const node_ref& writer, dependency_list& into) {
    whereabouts* all = m_pieces.is_all(range) ? settled_at(where) : nullptr;
    if (all == nullptr) return claim_pieces(range, kind, where, writer, into);
    if (!writer) return;
    all->writer = writer;
    all->overwritten = kind == use_kind::overwrite;
  }

  /// Whether any of the first `size` bytes is at that device, and not safely in the segment.
  [[nodiscard]] bool depends_on(place device, std::size_t size);

  /// Whether the range has arrived at that place, and is nowhere else.
  [[nodiscard]] bool is_only_at(place where, byte_range range);
  /// Whether the range can be read in the segment now, with no transfer.
  [[nodiscard]] bool is_in_segment(byte_range range);

  /// Visits the nodes that last claimed the range or were blamed for it, but perhaps not those that have succeeded.
  template <typename Visit>
  void for_each_writer(byte_range range, Visit visit) {
    if (const whereabouts* all = m_pieces.only()) return all->writer ? visit(all->writer) : void();
    m_pieces.read(range, [&](byte_range /*piece*/, const whereabouts& known) {
      if (known.writer) visit(known.writer);
    });
  }
  /// Records a failed node as the range's writer, even if other nodes have claimed the range since. Bytes that another
  /// node has yet to overwrite are left alone.
  void blame(byte_range range, const node_ref& writer);

 private:
  /// Null unless all bytes are there and nowhere else, and none is on its way. That is how a kernel leaves them.
  whereabouts* settled_at(place where) {
    whereabouts* all = m_pieces.only();
    if (all == nullptr || all->holders.size() != 1) return nullptr;
    return all->holders.front().where == where && !all->holders.front().arrival ? all : nullptr;
  }
  bool fetch_pieces(byte_range range, place where, transfer_planner& planner, dependency_list& into);
  void claim_pieces(byte_range range, use_kind kind, place where, const node_ref& writer, dependency_list& into);

  range_map<whereabouts> m_pieces;
  bool m_keeps_downloads;
};

}  // namespace clmux::detail
