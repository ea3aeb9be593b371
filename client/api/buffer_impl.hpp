#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "client/api/errors.hpp"
#include "clmux/detail/accessor_base.hpp"

namespace clmux::detail {

placement placement_in(const property_list& properties);

/// Throws `errc::memory_allocation` if no memory could hold that many bytes.
std::size_t byte_count(std::size_t element_size, const triple& extent);

/// The runs of bytes that a box covers, in order, counted from the start of its buffer.
std::vector<byte_range> runs_of(const box& part);
/// The one run, if the box has no gaps.
std::optional<byte_range> contiguous_run(const box& part);
/// Throws `errc::invalid`, naming `what`, unless the box lies within its buffer.
void check_bounds(const box& part, const char* what);

/// What the commands and accessors of a buffer and its sub-buffers share. It may outlive the buffer.
class buffer_data {
 public:
  buffer_data(const storage::description& wanted, const buffer_origin& origin);

  const std::shared_ptr<storage> bytes;
  /// The program's memory that the buffer was made from, if that may be written.
  std::byte* const origin;
  const std::weak_ptr<const void> origin_owner;

  /// `queue` is null for a host accessor.
  void note_writer(const std::shared_ptr<error_sink>& queue);
  [[nodiscard]] bool has_been_written() const { return m_written; }
  /// Whether the buffer has been destroyed, so that nothing a later command writes would be written back.
  std::atomic<bool> is_past_write_back = false;
  std::atomic<bool> will_write_back = false;
  /// `recording_queues` is the count of a graph that uses the buffer.
  void note_graph(const std::shared_ptr<const std::atomic<std::size_t>>& recording_queues);
  [[nodiscard]] bool is_being_recorded();
  /// Reports the error to the queue that last wrote to the buffer.
  void report(const common::error& failure);

 private:
  std::atomic<bool> m_written = false;
  std::mutex m_mutex;
  std::shared_ptr<error_sink> m_last_writer;
  std::shared_ptr<error_handler> m_last_handler;
  std::set<std::weak_ptr<const std::atomic<std::size_t>>, std::owner_less<>> m_graphs;
};

/// The state that the program's copies of one buffer share. The destructor waits and writes back, as SYCL specifies.
class buffer_impl {
 public:
  buffer_impl(std::size_t size, buffer_origin origin, const property_list& given,
              std::shared_ptr<const published_bytes> published = nullptr);
  buffer_impl(std::shared_ptr<buffer_impl> parent, byte_range part);
  buffer_impl(const buffer_impl&) = delete;
  buffer_impl& operator=(const buffer_impl&) = delete;
  ~buffer_impl();

  void set_final_writer(final_writer writer);
  void set_write_back(bool enabled);
  [[nodiscard]] bool is_sub_buffer() const { return m_parent != nullptr; }

  const std::shared_ptr<buffer_data> data;
  /// The bytes that it covers in the root buffer.
  const byte_range range;
  const property_list properties;

 private:
  /// Under `m_mutex`.
  void note_write_back();

  std::shared_ptr<buffer_impl> m_parent;
  std::mutex m_mutex;
  buffer_origin m_origin;
  bool m_write_back = true;
  /// Whether the program has named a destination of its own.
  bool m_redirected = false;
};

struct accessor_impl {
  /// Null for an accessor to nothing.
  std::shared_ptr<buffer_data> data;
  /// Its whole buffer or sub-buffer, within the root.
  byte_range cover;
  box part{};
  access_mode mode = access_mode::read;
  property_list properties;
  std::byte* host = nullptr;
  bool is_placeholder = false;
  /// For a host accessor: ends its node, and then lets go of the buffer.
  std::shared_ptr<void> hold;

  /// Adds to the node the reads and writes that a kernel or host code may make through this accessor.
  void add_uses(node_request& request) const;
  /// Orders the node as this accessor requires, without reading or writing any bytes.
  void add_order(node_request& request) const;
};

}  // namespace clmux::detail
