#include "client/core/memory/host_memory.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <set>

#include "client/core/memory/trimming.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::detail {
namespace {

using common::result;
using time_point = common::clock::time_point;

/// A new segment has room for a quarter of what is in use, within these bounds, so that descriptors stay few.
constexpr std::size_t smallest_segment = std::size_t{256} << 10;
constexpr std::size_t largest_shared_segment = std::size_t{256} << 20;
/// Beyond this, empty segments are closed as soon as they have failed to serve a block.
constexpr std::size_t most_kept_empty = std::size_t{256} << 20;
/// Smaller gaps are not worth giving back.
constexpr std::size_t least_discarded = std::size_t{256} << 10;
/// A discarded range is never used again, so each costs new segments, and they cost descriptors.
constexpr std::size_t most_segments_for_discarding = 256;

/// Staggering costs up to a page, which is too much for smaller blocks.
constexpr std::size_t least_staggered = std::size_t{32} << 10;
/// An odd multiple of the alignment, so that the steps reach every aligned offset in a page.
constexpr std::size_t phase_step = 5 * common::buffer_alignment;
std::atomic<bool> staggers = false;
std::atomic<std::size_t> next_phase = 0;

/// Best fit over all segments of one kind. Its mutex may be taken under the graph's, so it destroys no segment under
/// its own.
class allocator {
 public:
  struct taken {
    std::shared_ptr<host_segment> segment;
    byte_range range;
  };

  /// Never destroyed: buffers in statics outlive any destructor of ours. Each kind of addressing has its own segments,
  /// so that a clash of addresses in a new worker costs no ordinary buffer.
  static std::array<allocator, kinds_of_addressing>& all() {
    static auto& instances = *new std::array<allocator, kinds_of_addressing>;
    return instances;
  }
  static allocator& get(addressing kind) { return all()[common::raw(kind)]; }

  result<taken> take(std::size_t size, const addressed& where) {
    const auto create = [&](std::size_t least) {
      const std::size_t whole = round_up(least, page_size);
      return where.on ? host_segment::create_with(where.on, whole, where.kind) : host_segment::create(whole);
    };
    std::unique_lock lock{m_mutex};
    auto best = m_gaps.lower_bound({size, nullptr, 0});
    if (best == m_gaps.end()) {
      const std::size_t roomy = std::clamp(m_in_use / 4, smallest_segment, largest_shared_segment);
      const bool keeps_too_much = m_kept_empty > most_kept_empty;
      lock.unlock();
      if (keeps_too_much) close_empty(time_point::max());
      auto segment = create(std::max(size, roomy));
      if (!segment) {
        for (allocator& each : all()) each.close_empty(time_point::max());
        segment = create(size);
      }
      if (!segment) return common::pass_on(segment);
      lock.lock();
      const std::span<std::byte> bytes = (*segment)->bytes();
      arena& added = m_arenas.emplace(bytes.data(), arena{std::move(*segment), bytes.size()}).first->second;
      m_kept_empty += added.usable;
      best = add_gap(added, 0, bytes.size());
    }
    const auto [room, home, offset] = *best;
    remove_gap(*home, offset);
    if (room > size) add_gap(*home, offset + size, room - size);
    if (home->in_use == 0) m_kept_empty -= home->usable;
    home->in_use += size;
    m_in_use += size;
    if (!home->is_sparse()) home->sparse_since.reset();
    return taken{home->segment, {offset, size}};
  }

  void give_back(const host_segment& segment, byte_range range) {
    const std::lock_guard lock{m_mutex};
    arena& home = m_arenas.at(segment.bytes().data());
    if (home.is_forfeited) return;
    home.in_use -= range.size;
    m_in_use -= range.size;
    if (home.gaps.contains(range.end())) range.size += remove_gap(home, range.end());
    if (const auto after = home.gaps.lower_bound(range.offset); after != home.gaps.begin()) {
      const auto [offset, size] = *std::prev(after);
      if (offset + size == range.offset) range = {offset, remove_gap(home, offset) + range.size};
    }
    add_gap(home, range.offset, range.size);
    if (home.in_use == 0) m_kept_empty += home.usable;
    if (home.in_use == 0 || (home.is_sparse() && !home.sparse_since)) {
      home.sparse_since = common::clock::now();
      request_trim();
    }
  }

  /// The one segment that could have that byte, or null.
  std::shared_ptr<host_segment> at_or_below(const std::byte* address) {
    const std::lock_guard lock{m_mutex};
    const auto above = m_arenas.upper_bound(address);
    return above != m_arenas.begin() ? std::prev(above)->second.segment : nullptr;
  }

  void forfeit(const host_segment& segment) {
    const std::lock_guard lock{m_mutex};
    if (const auto home = m_arenas.find(segment.bytes().data()); home != m_arenas.end())
      home->second.is_forfeited = true;
  }

  void close_empty(time_point stale_before) {
    std::vector<std::shared_ptr<host_segment>> closed;
    const std::lock_guard lock{m_mutex};
    for (auto next = m_arenas.begin(); next != m_arenas.end();) {
      arena& each = next->second;
      if (each.in_use != 0 || each.sparse_since >= stale_before) {
        ++next;
        continue;
      }
      while (!each.gaps.empty()) remove_gap(each, each.gaps.begin()->first);
      m_kept_empty -= each.usable;
      closed.push_back(std::move(each.segment));
      next = m_arenas.erase(next);
    }
  }

  /// Returns whether any segment is still empty or nearly so.
  bool discard_gaps(time_point stale_before) {
    std::vector<taken> discarded;
    bool any_left = false;
    {
      const std::lock_guard lock{m_mutex};
      for (auto& [start, each] : m_arenas) {
        if (each.in_use != 0 && each.sparse_since && each.sparse_since < stale_before) {
          each.sparse_since.reset();
          if (m_arenas.size() <= most_segments_for_discarding && each.segment->kind() != addressing::pinned)
            take_large_gaps(each, discarded);
        }
        any_left |= each.sparse_since.has_value();
      }
    }
    for (const taken& each : discarded) each.segment->discard(each.range);
    return any_left;
  }

 private:
  struct arena {
    std::shared_ptr<host_segment> segment;
    /// The bytes that have not been discarded.
    std::size_t usable = 0;
    std::size_t in_use = 0;
    /// Offset to size, with no two touching.
    std::map<std::size_t, std::size_t> gaps;
    /// Since when freed blocks have left it empty, or else nearly so.
    std::optional<time_point> sparse_since;
    bool is_forfeited = false;

    [[nodiscard]] bool is_sparse() const { return in_use <= usable / 4; }
  };

  /// Size, arena and offset.
  using gap = std::tuple<std::size_t, arena*, std::size_t>;

  std::set<gap>::iterator add_gap(arena& home, std::size_t offset, std::size_t size) {
    home.gaps.emplace(offset, size);
    return m_gaps.emplace(size, &home, offset).first;
  }

  std::size_t remove_gap(arena& home, std::size_t offset) {
    const std::size_t size = home.gaps.extract(offset).mapped();
    m_gaps.erase({size, &home, offset});
    return size;
  }

  /// The whole pages of its gaps, as far as those are reserved.
  void take_large_gaps(arena& home, std::vector<taken>& into) {
    for (const auto& [offset, size] : std::map{home.gaps}) {
      if (size < least_discarded) continue;
      remove_gap(home, offset);
      std::size_t kept_from = offset;
      const std::size_t pages_end = (offset + size) / page_size * page_size;
      for (std::size_t at = round_up(offset, page_size), end = 0; at < pages_end; at = end) {
        end = std::min(round_up(at + 1, common::slab_size), pages_end);
        if (!home.segment->is_reserved({at, end - at})) continue;
        if (kept_from != at) add_gap(home, kept_from, at - kept_from);
        kept_from = end;
        home.usable -= end - at;
        into.push_back({home.segment, {at, end - at}});
      }
      if (kept_from != offset + size) add_gap(home, kept_from, offset + size - kept_from);
    }
  }

  std::mutex m_mutex;
  std::map<const std::byte*, arena> m_arenas;
  std::set<gap> m_gaps;
  std::size_t m_in_use = 0;
  std::size_t m_kept_empty = 0;
};

}  // namespace

void repeat(std::string_view pattern, std::span<std::byte> bytes) {
  std::memcpy(bytes.data(), pattern.data(), pattern.size());
  for (std::size_t done = pattern.size(); done < bytes.size(); done *= 2)
    std::memcpy(&bytes[done], bytes.data(), std::min(done, bytes.size() - done));
}

std::shared_ptr<host_segment> find_segment(std::span<const std::byte> bytes) {
  for (allocator& each : allocator::all()) {
    std::shared_ptr<host_segment> found = each.at_or_below(bytes.data());
    if (!found) continue;
    const std::span<std::byte> whole = found->bytes();
    const std::size_t offset =
        reinterpret_cast<std::uintptr_t>(bytes.data()) - reinterpret_cast<std::uintptr_t>(whole.data());
    if (offset <= whole.size() && bytes.size() <= whole.size() - offset) return found;
  }
  return nullptr;
}

void stagger_blocks() { staggers = true; }

void forfeit_segment(const std::byte* inside) {
  if (const std::shared_ptr<host_segment> segment = find_segment({inside, 1}))
    allocator::get(segment->kind()).forfeit(*segment);
}

bool trim_host_memory(time_point stale_before) {
  bool could_do_more = false;
  for (allocator& each : allocator::all()) {
    each.close_empty(stale_before);
    could_do_more |= each.discard_gaps(stale_before);
  }
  return could_do_more;
}

result<std::unique_ptr<host_block>> host_block::allocate(std::size_t size, std::size_t alignment,
                                                         const addressed& where) {
  alignment = std::max(alignment, common::buffer_alignment);
  // The block starts so many bytes after a multiple of `period`.
  const bool is_staggered = size >= least_staggered && staggers.load(std::memory_order_relaxed);
  const std::size_t period = is_staggered ? page_size : alignment;
  const std::size_t phase = is_staggered ? next_phase.fetch_add(phase_step) % page_size / alignment * alignment : 0;
  // A pointer just past an allocation must not be one into the next.
  const std::size_t gap = where.on ? 1 : 0;
  const std::size_t padded = round_up(size + gap, common::buffer_alignment) + (period - common::buffer_alignment);
  return allocator::get(where.kind).take(padded, where).map([&](allocator::taken space) {
    const std::size_t start = space.range.offset + (phase - space.range.offset) % period;
    return std::unique_ptr<host_block>{new host_block{std::move(space.segment), space.range, {start, size}}};
  });
}

host_block::host_block(std::shared_ptr<host_segment> segment, byte_range range, byte_range used)
    : m_segment{std::move(segment)}, m_range{range}, m_data{&m_segment->bytes()[used.offset]}, m_size{used.size} {}

host_block::~host_block() { allocator::get(kind()).give_back(*m_segment, m_range); }

result<> host_block::reserve(byte_range range) const {
  return m_segment->reserve({offset() + range.offset, range.size});
}

result<> host_block::locate(const std::shared_ptr<link>& through, v1::CreateBufferRequest& request) const {
  return m_segment->id_on(through).map([&](common::segment_id id) {
    request.set_segment(common::raw(id));
    request.set_offset(offset());
  });
}

}  // namespace clmux::detail
