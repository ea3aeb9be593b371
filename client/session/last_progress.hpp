#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "common/base/ids.hpp"
#include "common/protocol/progress_layout.hpp"

namespace clmux::detail {

/// What a worker that has died left in a session's progress record.
class last_progress {
 public:
  enum class verdict : std::uint8_t { may_have_run, never_started, succeeded };

  /// `record` may be null. The worker was sent `sent_count` nodes in all.
  last_progress(const common::progress_layout* record, std::uint64_t sent_count) {
    if (record == nullptr) return;
    m_tokens.assign(record->nodes.begin(), record->nodes.end());
    std::ranges::sort(m_tokens);
    const std::uint64_t token = record->accepted;
    for (std::uint64_t unread = 0; unread <= std::min<std::uint64_t>(sent_count, common::window); ++unread) {
      if (token == progress_token(common::progress_fact::accepted, sent_count - unread))
        m_accepted = sent_count - unread;
    }
  }

  /// `place` counts the nodes that the worker was sent, from 1.
  [[nodiscard]] verdict on(common::node_id node, std::uint64_t place) const {
    const auto says = [&](common::progress_fact fact) {
      return std::ranges::binary_search(m_tokens, progress_token(fact, common::raw(node)));
    };
    if (says(common::progress_fact::succeeded)) return verdict::succeeded;
    const bool is_unread = m_accepted && place > *m_accepted;
    return is_unread || says(common::progress_fact::waiting) ? verdict::never_started : verdict::may_have_run;
  }

 private:
  std::vector<std::uint64_t> m_tokens;
  /// Empty if its token is damaged.
  std::optional<std::uint64_t> m_accepted;
};

}  // namespace clmux::detail
