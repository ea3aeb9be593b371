#include "server/worker/objects/segment_factory.hpp"

#include <sys/stat.h>

#include <future>

#include "common/protocol/addresses.hpp"

namespace clmux::server {
namespace {

using common::error_code;
using common::fail;
using common::pass_on;
using common::result;

/// Half of Linux's default for a process's mappings. Past that default, even malloc fails.
constexpr std::uint64_t max_segments = 32768;
constexpr std::uint64_t max_session_segments = max_segments / 8;

result<> check_address(const common::descriptor& file, const v1::AddSegmentRequest& request, const v1::Device& device) {
  struct stat state {};
  if (::fstat(file.get(), &state) != 0) return common::fail_system("cannot examine a segment");
  const auto holds_it = [&](const common::address_zone& zone) {
    return zone.holds(request.address(), static_cast<std::uint64_t>(state.st_size));
  };
  const bool suits_device = device.in_place() ? device.shared_addresses() && !request.on_device()
                                              : device.type() != v1::DEVICE_TYPE_ACCELERATOR;
  if (!suits_device || request.address() % common::address_step != 0 ||
      std::ranges::none_of(common::address_zones, holds_it))
    return fail(error_code::invalid, "this segment cannot be shared at {:#x}", request.address());
  // Pinning it would give it pages that are charged to this process.
  if (!device.in_place() && !request.on_device() && state.st_blocks * S_BLKSIZE < state.st_size)
    return fail(error_code::invalid, "a segment that kernels use needs all of its pages");
  return {};
}

common::error with_cure_for_addresses(common::error cause) {
  if (cause.code != error_code::memory_allocation) return cause;
  cause.message = fmt::format(
      "the worker cannot give this process's SVM or USM the addresses that it has ({}): free it and allocate it again",
      cause.message);
  return cause;
}

}  // namespace

result<> segment_factory::add(client_session& session, const v1::AddSegmentRequest& request) {
  // Claimed even if it is then refused, since the next offer is behind it.
  const auto offered = session.transport().claim_segment(request.segment());
  if (!offered) return pass_on(offered);
  auto [held, part] = session.objects().mapped_segments.add(1);
  if (m_count >= max_segments || held >= max_session_segments) {
    return fail(error_code::limit_exceeded,
                "a worker maps at most {} segments of shared memory, and {} for one process: release large buffers",
                max_segments, max_session_segments);
  }
  auto segment = map(*offered, request);
  if (!segment && request.address() != 0 && release_unused_pins()) segment = map(*offered, request);
  if (!segment) return pass_on(segment);
  return session.objects().segments.add(common::segment_id{request.segment()},
                                        holding(std::move(*segment), std::move(part)));
}

result<std::shared_ptr<client_segment>> segment_factory::map(const common::descriptor& file,
                                                             const v1::AddSegmentRequest& request) {
  const v1::Device& device = m_driver->info();
  shared_address address{request.address()};
  if (auto valid = address.start != 0 ? check_address(file, request, device) : result<>{}; !valid)
    return pass_on(valid);
  // A back end that cannot keep the address refuses only the buffers, since the segment may have none left.
  const bool keeps_address = address.start != 0 && device.shared_addresses();
  auto mapped =
      keeps_address && !request.on_device()
          ? common::mapping::open_at(file, address.start, common::address_gap).map_error(with_cure_for_addresses)
          : common::mapping::open(file);
  if (!mapped) return pass_on(mapped);
  const std::shared_ptr<const common::mapping> memory = counted(std::move(*mapped));
  if (keeps_address && !device.in_place()) {
    auto held =
        request.on_device()
            ? m_driver->reserve_addresses(address.start, memory->bytes().size()).map_error(with_cure_for_addresses)
            : m_pins->pin_for_kernels(memory, *m_driver);
    if (!held) return pass_on(held);
    (request.on_device() ? address.reservation : address.pin) = std::move(*held);
  }
  return std::make_shared<client_segment>(memory, m_pins, std::move(address));
}

bool segment_factory::release_unused_pins() {
  if (m_pins == nullptr || !m_driver->info().shared_addresses() || !m_pins->release_unused()) return false;
  const auto unmapped = std::make_shared<std::promise<void>>();
  m_background->put([unmapped] { unmapped->set_value(); });
  unmapped->get_future().wait();
  return true;
}

std::shared_ptr<const common::mapping> segment_factory::counted(common::mapping memory) {
  ++m_count;
  // Unmapping a departed client's segment frees its pages, which takes a while.
  const auto release = [this](const common::mapping* segment) {
    m_background->put([this, segment] {
      delete segment;
      --m_count;
    });
  };
  return {new common::mapping{std::move(memory)}, release};
}

}  // namespace clmux::server
