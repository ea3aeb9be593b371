#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "client/core/memory/access_history.hpp"
#include "client/core/memory/first_number.hpp"
#include "client/core/memory/host_memory.hpp"
#include "client/core/memory/residency.hpp"
#include "clmux/v1/device.pb.h"
#include "common/protocol/constants.hpp"

namespace clmux::detail {

/// Where the user wants an allocation.
struct placement {
  std::optional<std::uint64_t> location;
  std::optional<std::uint32_t> channel;

  [[nodiscard]] bool is_open() const { return !location && !channel; }
};

/// Bytes that never change, which processes share under a name.
struct published_bytes {
  std::string name;
  std::shared_ptr<const parent_only_file> file;
  common::mapping memory;
  /// Whether the name must be free, at the first binding.
  bool is_new = false;
};

/// The bytes of a root buffer or a USM allocation. Its nodes share it, so it is released after the last has ended.
/// It takes nothing from the host or a device until it is used. It may be destroyed under the graph's mutex.
class storage {
 public:
  enum class ordering : bool {
    /// The graph orders its nodes by their reads and writes, as for accessors.
    by_use,
    /// Only the user's edges order them, and nodes that overlap may run at once.
    by_user,
  };

  struct description {
    std::size_t size = 0;
    std::size_t alignment = 1;
    ordering order = ordering::by_use;
    placement wanted;
    /// Copied at the first use, unless null.
    const void* contents = nullptr;
    /// Unless null, these are its bytes. Each device has them from when it is bound there.
    std::shared_ptr<const published_bytes> published;
    /// `v1::CreateBufferRequest::holds_image`.
    bool holds_image = false;
    addressed address;
  };

  struct binding {
    std::shared_ptr<link> through;
    common::buffer_id id{};
    std::optional<std::uint32_t> location;
  };

  explicit storage(const description& wanted);
  storage(const storage&) = delete;
  storage& operator=(const storage&) = delete;
  ~storage();

  [[nodiscard]] std::size_t size() const { return m_description.size; }
  [[nodiscard]] bool is_published() const { return m_description.published != nullptr; }
  [[nodiscard]] ordering order() const { return m_description.order; }

  /// Kernels use its segment, on any device.
  [[nodiscard]] bool is_used_in_place() const { return m_description.address.kind == addressing::pinned; }
  /// Kernels may use the device's copy without being given it. So whatever the host writes must be uploaded at once,
  /// and the segment is never trusted afterwards.
  [[nodiscard]] bool lives_on_device() const { return m_description.address.kind == addressing::on_device; }

  // Any thread, without the graph's mutex.

  /// The link on which it was last bound. Null if that has ended.
  [[nodiscard]] std::shared_ptr<link> latest_link();
  /// Its range of a segment; null if it is empty. The host must not touch it before `reserve`.
  common::result<std::byte*> host_data();
  /// Gives host pages to some of its bytes.
  common::result<> reserve(byte_range range);
  /// If it has never been used, it takes the place of one of that link's spare buffers, if one fits.
  void use_spare(const std::shared_ptr<link>& through);
  /// 0 unless it is bound on that link, and that is quick to tell.
  [[nodiscard]] common::buffer_id known_id(std::uint64_t link_serial) const { return m_first_id.on(link_serial); }
  /// The program has dropped it, so only nodes keep it.
  void abandon() { m_is_abandoned = true; }
  [[nodiscard]] bool is_abandoned() const { return m_is_abandoned; }
  /// Whether it has ever been used.
  [[nodiscard]] bool has_host_data() const { return m_host_data.load() != nullptr; }
  /// Null unless it has. Also under the graph's mutex.
  [[nodiscard]] std::byte* known_host_data() const { return m_host_data.load(); }
  /// Refuses, before any memory is taken, what that device could never hold.
  [[nodiscard]] common::result<> check_size(const v1::Device& device) const;
  /// Chooses the storage's location, if none has been chosen. On a device with locations it fails if `wanted` is
  /// invalid, or differs from the earlier choice.
  common::result<> place_on(const link& through, const placement& wanted);
  /// Where it is, or has been asked to be.
  [[nodiscard]] std::optional<std::uint64_t> location();
  /// Whether `bind` would have to guess among the device's memories.
  [[nodiscard]] bool awaits_place(const link& through);
  /// As `place_on`, and makes the worker's buffer if there is none yet. For one that is not empty.
  common::result<common::buffer_id> bind(const std::shared_ptr<link>& through, const placement& wanted,
                                         const v1::ParameterRef* first_use = nullptr);

  // Under the graph's mutex.

  access_history& history() { return m_history; }
  residency& whereabouts() { return m_residency; }
  /// Null unless that device's session is alive, or has left a copy of the buffer.
  [[nodiscard]] const binding* binding_at(place device) const;

 private:
  [[nodiscard]] const binding* binding_on(const link& through) const;
  [[nodiscard]] common::result<placement> merged(const link& through, const placement& wanted) const;
  common::result<binding> create_buffer(const std::shared_ptr<link>& through, const placement& where,
                                        const v1::ParameterRef* first_use);
  /// Its size, rounded up so that a later buffer can take its place.
  [[nodiscard]] std::size_t capacity() const { return common::size_class(size()); }
  [[nodiscard]] bool can_be_spare_on(const link& through) const;
  /// Under `m_bind_mutex`.
  void take_spare(const std::shared_ptr<link>& through);
  void add_binding(const binding& made);
  /// Under `m_block_mutex`.
  common::result<> adopt(std::unique_ptr<host_block> block);

  description m_description;
  std::mutex m_block_mutex;
  std::unique_ptr<host_block> m_block;
  std::atomic<std::byte*> m_host_data = nullptr;

  /// Guards `m_description.wanted`, and is held while a buffer is made. Changing `m_bindings` takes both it and the
  /// graph's mutex.
  std::mutex m_bind_mutex;
  common::pooled_vector<binding> m_bindings;
  first_number<common::buffer_id> m_first_id;
  std::atomic<bool> m_is_abandoned = false;

  access_history m_history;
  residency m_residency;
};

}  // namespace clmux::detail
