#pragma once

#include <atomic>
#include <functional>

#include "common/base/mailbox.hpp"
#include "server/worker/session/client_session.hpp"

namespace clmux::server {

/// What the dispatch thread must not wait for. One thread runs these in order.
using task_list = common::mailbox<std::function<void()>>;

/// Maps the segments that clients send, at the addresses that they ask for. For gRPC's threads.
class segment_factory {
 public:
  /// `pins` is null on a device that pins nothing. Segments are unmapped in the `background`.
  segment_factory(driver& device, pinner* pins, task_list& background)
      : m_driver{&device}, m_pins{pins}, m_background{&background} {}

  common::result<> add(client_session& session, const v1::AddSegmentRequest& request);
  std::shared_ptr<client_segment> never_pinned(common::mapping memory) {
    return std::make_shared<client_segment>(counted(std::move(memory)), nullptr);
  }
  [[nodiscard]] std::uint64_t count() const { return m_count; }

 private:
  common::result<std::shared_ptr<client_segment>> map(const common::descriptor& file,
                                                      const v1::AddSegmentRequest& request);
  /// Beside a busy session the pinner never finds the lanes empty, so its unused pins keep their room and their
  /// addresses. Returns whether it had any, once those are free.
  bool release_unused_pins();
  std::shared_ptr<const common::mapping> counted(common::mapping memory);

  driver* m_driver;
  pinner* m_pins;
  task_list* m_background;
  std::atomic<std::uint64_t> m_count = 0;
};

}  // namespace clmux::server
