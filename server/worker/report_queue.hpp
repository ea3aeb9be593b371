#pragma once

#include <functional>
#include <future>
#include <span>

#include "clmux/internal/supervision.pb.h"
#include "common/base/mailbox.hpp"
#include "common/base/result.hpp"
#include "server/worker/objects/lasting_total.hpp"

namespace clmux::server {

/// Sends reports in order, on the background thread, so that the dispatch thread never waits for the supervisor. Any
/// thread.
class report_queue {
 public:
  using sender = std::function<common::result<>(const internal::Report&, std::span<const int> attachments)>;

  report_queue(common::mailbox<std::function<void()>>& background, sender send)
      : m_background{&background}, m_send{std::move(send)} {}

  void put(internal::Report message) {
    m_background->put(
        [this, message = std::move(message), part = m_unsent.add(1).part] { static_cast<void>(m_send(message, {})); });
  }

  /// Waits until it has been sent, so not for the dispatch thread or the background thread.
  common::result<> send(const internal::Report& message, std::span<const int> attachments) {
    const auto sent = std::make_shared<std::promise<common::result<>>>();
    m_background->put([this, &message, attachments, sent] { sent->set_value(m_send(message, attachments)); });
    return sent->get_future().get();
  }

  /// While it is, whatever can be left out should be.
  [[nodiscard]] bool is_backed_up() const { return m_unsent.value() >= max_unsent; }

 private:
  static constexpr std::uint64_t max_unsent = 128;

  common::mailbox<std::function<void()>>* m_background;
  sender m_send;
  lasting_total m_unsent;
};

}  // namespace clmux::server
