#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "client/core/graph/link.hpp"

namespace clmux::detail {

/// Holds the process's current link to one device of one daemon. Any thread, without the graph's mutex.
class attachment {
 public:
  /// There is one for each device, whichever front end asks, and it is never destroyed.
  static attachment& to(const std::string& directory, const v1::Device& device);

  attachment(std::string directory, v1::Device device)
      : m_directory{std::move(directory)}, m_device{std::move(device)} {}

  /// Its session. Attaches if there is none, or it has ended. Never in a child that is cut off.
  [[nodiscard]] common::result<std::shared_ptr<link>> attached();
  [[nodiscard]] bool is_attached() const { return !is_cut_off() && live_link() != nullptr; }

 private:
  [[nodiscard]] std::shared_ptr<link> live_link() const;

  const std::string m_directory;
  const v1::Device m_device;
  std::mutex m_attach_mutex;
  /// Never held for long. Changing `m_current` takes both.
  mutable std::mutex m_mutex;
  std::shared_ptr<link> m_current;
};

}  // namespace clmux::detail
