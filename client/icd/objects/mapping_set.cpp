#include "client/icd/objects/mapping_set.hpp"

namespace clmux::icd {
namespace {

/// Calls `visit(start, end)` for each run of bytes, if the region is for writing.
template <typename Visit>
void for_each_written_row(const mapped_region& region, Visit visit) {
  if (!region.is_written) return;
  const area box{.row_pitch = region.row_pitch, .slice_pitch = region.slice_pitch};
  const extent size = box.has_gaps(region.size) ? region.size : extent{region.size.bytes()};
  for (std::size_t index = 0; index < size.rows * size.slices; ++index) {
    const std::byte* start = region.pointer + box.row(size, index);
    visit(start, start + size.width);
  }
}

}  // namespace

bool mapping_set::add(const mapped_region& region, bool is_in_segment) {
  const std::lock_guard lock{m_mutex};
  bool clashes = false;
  for_each_written_row(region, [&](const std::byte* start, const std::byte* end) {
    const auto next = m_written.upper_bound(start);
    clashes |= next != m_written.end() && next->second < end;
  });
  if (clashes) return false;
  for_each_written_row(region, [&](const std::byte* start, const std::byte* end) { m_written.emplace(end, start); });
  const area box{.row_pitch = region.row_pitch, .slice_pitch = region.slice_pitch};
  const std::span shared{region.pointer, is_in_segment ? box.bounds(region.size).size : 0};
  m_regions.emplace(std::piecewise_construct, std::tuple{region.pointer}, std::tie(region, shared));
  return true;
}

std::optional<mapped_region> mapping_set::take(const void* pointer) {
  const std::lock_guard lock{m_mutex};
  const auto after = m_regions.upper_bound(pointer);
  if (after == m_regions.begin() || std::prev(after)->first != pointer) return std::nullopt;
  const mapped_region taken = m_regions.extract(std::prev(after)).mapped().region;
  for_each_written_row(taken, [&](const std::byte* /*start*/, const std::byte* end) { m_written.erase(end); });
  return taken;
}

std::size_t mapping_set::size() const {
  const std::lock_guard lock{m_mutex};
  return m_regions.size();
}

}  // namespace clmux::icd
