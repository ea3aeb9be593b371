#include "client/core/memory/access_history.hpp"

#include <vector>

#include "client/core/memory/range_map.hpp"

namespace clmux::detail {
namespace {

struct users {
  node_ref writer;
  /// A later node that ordered itself as a writer, and left the contents alone.
  node_ref barrier;
  /// Since both of those.
  std::vector<node_ref> readers;

  bool operator==(const users&) const = default;
};

bool excludes_readers(use_kind kind) { return changes_contents(kind) || kind == use_kind::order_as_writer; }

}  // namespace

struct access_history::pieces : range_map<users> {};

access_history::access_history() : m_pieces{std::make_unique<pieces>()} {}
access_history::~access_history() = default;

void access_history::collect(byte_range range, use_kind kind, dependency_list& into) {
  m_pieces->for_each(range, [&](byte_range /*piece*/, const users& earlier) {
    into.add(earlier.writer, needs_contents(kind));
    into.add(earlier.barrier, false);
    if (!excludes_readers(kind)) return;
    for (const node_ref& reader : earlier.readers) into.add(reader, false);
  });
}

void access_history::record(byte_range range, use_kind kind, const node_ref& user) {
  if (changes_contents(kind)) return m_pieces->assign(range, {.writer = user});
  m_pieces->for_each(range, [&](byte_range /*piece*/, users& latest) {
    if (excludes_readers(kind)) {
      latest.barrier = user;
      latest.readers.clear();
    } else {
      add_unfinished(latest.readers, user);
    }
  });
}

}  // namespace clmux::detail
