#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

#include "clmux/internal/compilation.pb.h"
#include "common/os/descriptor.hpp"

namespace clmux::server {

/// Has programs compiled in processes of their own, where a long build holds nobody up and a crash costs one build.
/// The last few that were used are kept for later builds. Any thread.
class compiler_pool {
 public:
  /// `starter` is from `fork_compiler_starter`. Builds beyond `most_at_once` wait.
  compiler_pool(common::descriptor starter, std::size_t most_at_once, std::size_t most_kept);
  ~compiler_pool();

  /// The request holds its own code. Empty if no other process can open the device. A stop ends the compiler.
  std::optional<common::result<internal::Compilation>> compile(const v1::BuildRequest& request,
                                                               const std::stop_token& stop);

 private:
  class compiler;

  /// If `used` has been lost, it may only have been idle for too long, so a new one takes its place.
  std::optional<common::result<internal::Compilation>> compile_with(std::unique_ptr<compiler>& used,
                                                                    const v1::BuildRequest& request,
                                                                    const std::stop_token& stop) const;

  common::descriptor m_starter;
  std::size_t m_most_kept;
  std::mutex m_mutex;
  std::condition_variable_any m_has_room;
  // Under `m_mutex`.
  std::size_t m_room;
  /// The one that was used last comes first.
  std::list<std::unique_ptr<compiler>> m_idle;
};

}  // namespace clmux::server
