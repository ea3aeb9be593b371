#include "client/core/memory/access_history.hpp"

namespace clmux::detail {
namespace {

/// Up to this many, nodes are followed one by one.
constexpr std::size_t most_unjoined = 16;
constexpr std::size_t most_recent_ranges = 8;

bool excludes_readers(use_kind kind) { return changes_contents(kind) || kind == use_kind::order_as_writer; }

}  // namespace

void access_history::users::tidy() {
  if (writer && writer->has_succeeded()) writer.reset();
  if (barrier && barrier->has_ended()) barrier.reset();
  // Only from the back, so that the cost does not grow with those that are left.
  while (!readers.empty() && readers.back()->has_ended()) readers.pop_back();
}

void access_history::collect(byte_range range, use_kind kind, dependency_list& into, const joiner& join) {
  if (excludes_readers(kind)) {
    while (!m_recent.empty()) flush_oldest(join);
    return m_pieces.read(range, [&](byte_range /*piece*/, const users& earlier) {
      into.add(earlier.writer, needs_contents(kind));
      into.add(earlier.barrier, false);
      for (const node_ref& reader : earlier.readers) into.add(reader, false);
    });
  }

  recent_reads& reads = reads_of(range, join);
  dependency_list found;
  if (!reads.writers) {
    m_pieces.read(range, [&](byte_range /*piece*/, const users& earlier) {
      found.add(earlier.writer, true);
      found.add(earlier.barrier, false);
    });
    if (join && found.size() > most_unjoined) reads.writers = join(found);
  }
  if (reads.writers) return into.add(reads.writers, needs_contents(kind));
  for (const dependency& each : found) into.add(each.on, each.passes_failure && needs_contents(kind));
}

void access_history::record(byte_range range, use_kind kind, const node_ref& user) {
  if (!excludes_readers(kind)) return add_unfinished(reads_of(range, {}).readers, user);
  while (!m_recent.empty()) flush_oldest({});
  if (changes_contents(kind)) return m_pieces.assign(range, {.writer = user});
  m_pieces.update(range, [&](byte_range /*piece*/, users& latest) {
    latest.barrier = user;
    latest.readers.clear();
  });
}

access_history::recent_reads& access_history::reads_of(byte_range range, const joiner& join) {
  if (const auto found = std::ranges::find(m_recent, range, &recent_reads::range); found != m_recent.end()) {
    std::rotate(found, found + 1, m_recent.end());
    return m_recent.back();
  }
  if (m_recent.size() == most_recent_ranges) flush_oldest(join);
  return m_recent.emplace_back(recent_reads{range});
}

void access_history::flush_oldest(const joiner& join) {
  recent_reads oldest = std::move(m_recent.front());
  m_recent.erase(m_recent.begin());
  std::erase_if(oldest.readers, [](const node_ref& reader) { return reader->has_ended(); });
  if (oldest.readers.empty()) return;
  if (join && oldest.readers.size() > most_unjoined) {
    dependency_list all;
    for (const node_ref& reader : oldest.readers) all.add(reader, false);
    oldest.readers.assign(1, join(all));
  }
  m_pieces.update(oldest.range, [&](byte_range /*piece*/, users& latest) {
    for (const node_ref& reader : oldest.readers) add_unfinished(latest.readers, reader);
  });
}

}  // namespace clmux::detail
