#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "client/core/commands/reachable_memory.hpp"
#include "client/core/recovery/attachment.hpp"
#include "clmux/context.hpp"

namespace clmux::detail {

struct platform_impl {
  v1::Platform info;
};

/// There is one for each device that the process has seen, and it is never destroyed.
struct device_impl {
  v1::Device info;
  attachment* way;
  std::shared_ptr<const platform_impl> platform;

  /// The process's session with the device. Attaches, and may throw, if there is none or it has ended.
  [[nodiscard]] std::shared_ptr<link> attached() const;
  [[nodiscard]] bool is_attached() const { return way->is_attached(); }

  /// Its USM, if it has `shared_addresses`.
  mutable reachable_memory reachable;

  /// Guards `default_context`.
  mutable std::mutex mutex;
  mutable std::shared_ptr<context_impl> default_context;
};

struct context_impl {
  clmux::device device;
  async_handler on_errors;
  property_list properties;

  [[nodiscard]] const device_impl& target() const { return *impl_of(device); }
};

/// The context of the queues that are not given one.
context default_context_of(const device& target);

}  // namespace clmux::detail
