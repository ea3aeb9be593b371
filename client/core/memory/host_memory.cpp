#include "client/core/memory/host_memory.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "client/core/graph/runtime.hpp"
#include "common/os/segment.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::detail {

using common::pass_on;
using common::result;

class host_segment {
 public:
  host_segment(common::descriptor file, common::mapping memory)
      : m_file{std::make_shared<parent_only_file>(std::move(file))}, m_memory{std::move(memory)} {}
  host_segment(const host_segment&) = delete;
  host_segment& operator=(const host_segment&) = delete;
  ~host_segment() {
    for (const share& shared : m_shares) {
      v1::Entry entry;
      entry.set_release_segment(common::raw(shared.id));
      runtime::get().send(shared.with, entry);
    }
  }

  [[nodiscard]] std::span<std::byte> bytes() const { return m_memory.bytes(); }

  result<common::segment_id> id_on(const std::shared_ptr<link>& through) {
    const std::lock_guard lock{m_mutex};
    std::erase_if(m_shares, [](const share& shared) { return shared.with.expired(); });
    for (const share& shared : m_shares) {
      if (shared.with.lock() == through) return shared.id;
    }
    auto id = through->remote->add_segment(m_file);
    if (id) m_shares.push_back({through, *id});
    return id;
  }

  /// Offset to size, with no two touching. The allocator's.
  std::map<std::size_t, std::size_t> gaps;

 private:
  struct share {
    std::weak_ptr<link> with;
    common::segment_id id;
  };

  /// Kept for other devices, and for a worker that replaces a lost one.
  std::shared_ptr<const parent_only_file> m_file;
  common::mapping m_memory;
  std::mutex m_mutex;
  std::vector<share> m_shares;
};

namespace {

/// A new segment has room for a quarter of what is in use, within these bounds, so that descriptors stay few.
constexpr std::size_t smallest_segment = std::size_t{256} << 10;
constexpr std::size_t largest_shared_segment = std::size_t{256} << 20;
/// Empty segments are kept up to this, since new pages cost far more than what is copied into them.
constexpr std::size_t most_kept_empty = std::size_t{256} << 20;

constexpr std::size_t round_up(std::size_t size, std::size_t step) { return (size + step - 1) / step * step; }

result<std::shared_ptr<host_segment>> make_segment(std::size_t size) {
  auto file = common::create_segment(size);
  if (!file) return pass_on(file);
  return common::mapping::open(*file).map(
      [&](common::mapping memory) { return std::make_shared<host_segment>(std::move(*file), std::move(memory)); });
}

/// Best fit over all segments.
class allocator {
 public:
  struct taken {
    std::shared_ptr<host_segment> segment;
    std::size_t offset;
  };

  /// Never destroyed: buffers in statics outlive any destructor of ours.
  static allocator& get() {
    static auto& instance = *new allocator;
    return instance;
  }

  result<taken> take(std::size_t size) {
    std::unique_lock lock{m_mutex};
    auto best = m_gaps.lower_bound({size, nullptr, 0});
    if (best == m_gaps.end()) {
      const std::size_t roomy = std::clamp(m_in_use / 4, smallest_segment, largest_shared_segment);
      lock.unlock();
      auto segment = make_segment(round_up(std::max(size, roomy), page_size));
      if (!segment && size < roomy) segment = make_segment(round_up(size, page_size));
      if (!segment) return pass_on(segment);
      lock.lock();
      m_segments.emplace((*segment)->bytes().data(), *segment);
      m_kept_empty += (*segment)->bytes().size();
      best = add_gap(*segment, 0, (*segment)->bytes().size());
    }
    const auto [room, segment, offset] = *best;
    remove_gap(segment, offset);
    if (room == segment->bytes().size()) m_kept_empty -= room;
    if (room > size) add_gap(segment, offset + size, room - size);
    m_in_use += size;
    return taken{segment, offset};
  }

  /// The caller's reference may be the segment's last.
  void give_back(const std::shared_ptr<host_segment>& segment, byte_range range) {
    const std::lock_guard lock{m_mutex};
    m_in_use -= range.size;
    if (segment->gaps.contains(range.end())) range.size += remove_gap(segment, range.end());
    if (const auto after = segment->gaps.lower_bound(range.offset); after != segment->gaps.begin()) {
      const auto [offset, size] = *std::prev(after);
      if (offset + size == range.offset) range = {offset, remove_gap(segment, offset) + range.size};
    }
    if (range.size == segment->bytes().size()) {
      if (m_kept_empty + range.size > most_kept_empty)
        return static_cast<void>(m_segments.erase(segment->bytes().data()));
      m_kept_empty += range.size;
    }
    add_gap(segment, range.offset, range.size);
  }

  /// The one segment that could have that byte, or null.
  std::shared_ptr<host_segment> at_or_below(const std::byte* address) {
    const std::lock_guard lock{m_mutex};
    const auto above = m_segments.upper_bound(address);
    return above != m_segments.begin() ? std::prev(above)->second : nullptr;
  }

 private:
  /// Size, segment and offset.
  using gap = std::tuple<std::size_t, std::shared_ptr<host_segment>, std::size_t>;

  std::set<gap>::iterator add_gap(const std::shared_ptr<host_segment>& segment, std::size_t offset, std::size_t size) {
    segment->gaps.emplace(offset, size);
    return m_gaps.emplace(size, segment, offset).first;
  }

  std::size_t remove_gap(const std::shared_ptr<host_segment>& segment, std::size_t offset) {
    const std::size_t size = segment->gaps.extract(offset).mapped();
    m_gaps.erase({size, segment, offset});
    return size;
  }

  std::mutex m_mutex;
  std::map<const std::byte*, std::shared_ptr<host_segment>> m_segments;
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

std::optional<shared_bytes> find_shared(const std::shared_ptr<link>& through, std::span<const std::byte> bytes) {
  shared_bytes found{allocator::get().at_or_below(bytes.data())};
  if (!found.segment) return std::nullopt;
  const std::span<std::byte> all = found.segment->bytes();
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(bytes.data()) - reinterpret_cast<std::uintptr_t>(all.data());
  if (offset > all.size() || bytes.size() > all.size() - offset) return std::nullopt;
  const result<common::segment_id> id = found.segment->id_on(through);
  if (!id) return std::nullopt;
  found.place.set_segment(common::raw(*id));
  found.place.set_offset(offset);
  return found;
}

result<std::unique_ptr<host_block>> host_block::allocate(std::size_t size, std::size_t alignment) {
  alignment = std::max(alignment, common::buffer_alignment);
  const std::size_t padded = round_up(size, common::buffer_alignment) + (alignment - common::buffer_alignment);
  return allocator::get().take(padded).map([&](allocator::taken space) {
    return std::unique_ptr<host_block>{new host_block{std::move(space.segment), {space.offset, padded}, alignment}};
  });
}

host_block::host_block(std::shared_ptr<host_segment> segment, byte_range range, std::size_t alignment)
    : m_segment{std::move(segment)}, m_range{range}, m_data{&m_segment->bytes()[round_up(range.offset, alignment)]} {}

host_block::~host_block() { allocator::get().give_back(m_segment, m_range); }

result<> host_block::locate(const std::shared_ptr<link>& through, v1::CreateBufferRequest& request) const {
  return m_segment->id_on(through).map([&](common::segment_id id) {
    request.set_segment(common::raw(id));
    request.set_offset(static_cast<std::uint64_t>(m_data - m_segment->bytes().data()));
  });
}

}  // namespace clmux::detail
