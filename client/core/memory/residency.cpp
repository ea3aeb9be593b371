#include "client/core/memory/residency.hpp"

#include <algorithm>
#include <optional>

namespace clmux::detail {
namespace {

/// Neighbouring pieces that one transfer will move.
struct run {
  byte_range range;
  place device;
  dependency_list writers;
  dependency_list arrivals;
};

void extend(common::pooled_vector<run>& runs, byte_range piece, place device, const whereabouts& known,
            const holder& source) {
  if (runs.empty() || runs.back().range.end() != piece.offset || runs.back().device != device)
    runs.push_back({{piece.offset, 0}, device});
  runs.back().range.size += piece.size;
  runs.back().writers.add(known.writer, false);
  runs.back().arrivals.add(source.arrival, true);
}

/// The first usable holder for which `wanted(place)` is true.
template <typename Wanted>
const holder* find_holder(const whereabouts& known, const transfer_planner& planner, Wanted wanted) {
  const auto found = std::find_if(known.holders.begin(), known.holders.end(), [&](const holder& candidate) {
    if (!wanted(candidate.where) || (candidate.arrival && candidate.arrival->has_failed())) return false;
    return candidate.where == place::segment || planner.is_reachable(candidate.where);
  });
  return found != known.holders.end() ? &*found : nullptr;
}

const holder* holder_at(const whereabouts& known, const transfer_planner& planner, place where) {
  return find_holder(known, planner, [where](place candidate) { return candidate == where; });
}

void add_holder(range_map<whereabouts>& pieces, byte_range range, const holder& added) {
  pieces.update(range, [&](byte_range /*piece*/, whereabouts& known) {
    std::erase_if(known.holders, [&](const holder& old) { return old.where == added.where; });
    known.holders.insert(std::ranges::upper_bound(known.holders, added.where, {}, &holder::where), added);
  });
}

}  // namespace

residency::residency(std::size_t size, bool segment_has_contents, bool keeps_downloads)
    : m_pieces{size}, m_keeps_downloads{keeps_downloads} {
  if (segment_has_contents && size != 0) add_holder(m_pieces, {0, size}, {place::segment});
}

bool residency::fetch_pieces(byte_range range, place where, transfer_planner& planner, dependency_list& into) {
  common::pooled_vector<run> downloads;
  bool stale = false;
  bool lost = false;
  m_pieces.read(range, [&](byte_range piece, const whereabouts& known) {
    if (known.holders.empty()) return;
    if (const holder* there = holder_at(known, planner, where)) return into.add(there->arrival, true);
    stale = true;
    if (holder_at(known, planner, place::segment) != nullptr) return;
    const holder* source = find_holder(known, planner, [](place /*any*/) { return true; });
    lost |= source == nullptr;
    if (source != nullptr) extend(downloads, piece, source->where, known, *source);
  });
  if (lost || !stale) return !lost;

  for (const run& needed : downloads) {
    const node_ref download = planner.download(needed.device, needed.range, needed.writers, needed.arrivals);
    if (where == place::segment) into.add(download, true);
    if (m_keeps_downloads || where != place::segment) add_holder(m_pieces, needed.range, {place::segment, download});
  }
  if (where == place::segment) return true;

  common::pooled_vector<run> uploads;
  m_pieces.read(range, [&](byte_range piece, const whereabouts& known) {
    if (known.holders.empty() || holder_at(known, planner, where) != nullptr) return;
    extend(uploads, piece, where, known, *holder_at(known, planner, place::segment));
  });
  for (run& needed : uploads) {
    needed.arrivals.insert(needed.arrivals.end(), needed.writers.begin(), needed.writers.end());
    const node_ref upload = planner.upload(where, needed.range, needed.arrivals);
    into.add(upload, true);
    add_holder(m_pieces, needed.range, {where, upload});
  }
  return true;
}

void residency::claim_pieces(byte_range range, use_kind kind, place where, const node_ref& writer,
                             dependency_list& into) {
  // A node that may write all of a USM allocation need not touch what is still arriving, so a later reader of those
  // bytes cannot count on following it, and must follow the transfer itself.
  common::pooled_vector<std::pair<byte_range, holder>> arriving;
  const bool downloads_unrecorded = !m_keeps_downloads && where == place::segment && kind == use_kind::modify;
  m_pieces.read(range, [&](byte_range piece, const whereabouts& known) {
    // With no download on record, those who count on the segment must follow the node that awaits it.
    if (downloads_unrecorded && !known.holders.empty() &&
        std::ranges::find(known.holders, where, &holder::where) == known.holders.end())
      arriving.emplace_back(piece, holder{where, writer});
    for (const holder& old : known.holders) {
      if (!old.arrival || old.arrival->has_ended()) continue;
      into.add(old.arrival, false);
      if (old.where == where && kind == use_kind::modify) arriving.emplace_back(piece, old);
    }
  });
  if (writer) {
    m_pieces.assign(range, {{holder{where}}, writer, kind == use_kind::overwrite});
  } else {
    m_pieces.update(range, [&](byte_range /*piece*/, whereabouts& known) { known.holders = {holder{where}}; });
  }
  for (const auto& [piece, kept] : arriving) add_holder(m_pieces, piece, kept);
}

bool residency::depends_on(place device, std::size_t size) {
  const auto is_safe = [](const holder& each) {
    return each.where == place::segment && (!each.arrival || (each.arrival->has_ended() && !each.arrival->failure));
  };
  bool depends = false;
  m_pieces.read({0, size}, [&](byte_range /*piece*/, const whereabouts& known) {
    depends |= std::ranges::find(known.holders, device, &holder::where) != known.holders.end() &&
               std::ranges::none_of(known.holders, is_safe);
  });
  return depends;
}

bool residency::is_only_at(place where, byte_range range) {
  bool all = true;
  m_pieces.read(range, [&](byte_range /*piece*/, const whereabouts& known) {
    all &= known.holders.size() == 1 && known.holders.front().where == where &&
           (!known.holders.front().arrival || known.holders.front().arrival->has_succeeded());
  });
  return all;
}

bool residency::is_in_segment(byte_range range) {
  bool all = true;
  m_pieces.read(range, [&](byte_range /*piece*/, const whereabouts& known) {
    all &= !known.holders.empty() && known.holders.front() == holder{place::segment};
  });
  return all;
}

void residency::blame(byte_range range, const node_ref& writer) {
  m_pieces.update(range, [&](byte_range /*piece*/, whereabouts& known) {
    if (known.overwritten && !known.writer->has_ended()) return;
    known.writer = writer;
    known.overwritten = false;
  });
}

}  // namespace clmux::detail
