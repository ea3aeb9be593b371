#pragma once

// Each file is named by the SHA-256 of what it answers, in hexadecimal. It holds the SHA-256 of the rest, written the
// same way, and an internal::Compilation. Any file may be removed at any time.

#include <atomic>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "clmux/internal/compilation.pb.h"
#include "clmux/v1/device.pb.h"

namespace clmux::server {

/// What compilers have made, on disk, for later workers. Any thread, and several workers at once. It is only a cache,
/// so what cannot be read or written is passed over.
class program_store {
 public:
  /// Past `capacity` bytes, the files that were used longest ago make room.
  program_store(std::filesystem::path directory, const v1::Device& device, std::uint64_t capacity);

  /// Stands for these parts, on this device and this version and setting of its driver.
  [[nodiscard]] std::string key(std::initializer_list<std::string_view> parts) const;

  [[nodiscard]] std::optional<internal::Compilation> find(const std::string& key) const;
  void keep(const std::string& key, const internal::Compilation& made);
  void forget(const std::string& key) const;

 private:
  void make_room() const;

  std::filesystem::path m_directory;
  std::string m_driver;
  std::uint64_t m_capacity;
  /// Since it last made room.
  std::atomic<std::uint64_t> m_written;
};

}  // namespace clmux::server
