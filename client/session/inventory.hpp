#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/session/connection.hpp"

namespace clmux::detail {

/// What has become of a program's variables, which OpenCL gives no way to save.
enum class variables_state : std::uint8_t { untouched, in_use, lost };

/// The objects that a session has made in its worker and not released: enough to make them again in the next one,
/// under the same numbers.
struct inventory {
  struct added_segment {
    std::shared_ptr<const parent_only_file> file;
    segment_address address;
  };

  struct built_program {
    /// Without its number.
    std::shared_ptr<const v1::BuildRequest> request;
    std::vector<std::string> kernels;
    /// Null if it has none.
    std::shared_ptr<std::atomic<variables_state>> variables;
  };

  struct published_buffer {
    /// With the location that it was given, and not exclusive.
    v1::PublishRequest request;
    std::shared_ptr<const parent_only_file> file;
  };

  using buffer_table = std::map<common::buffer_id, v1::CreateBufferRequest>;
  /// One that has been taken out.
  using buffer_record = buffer_table::node_type;

  std::map<common::segment_id, added_segment> segments;
  std::map<common::program_id, built_program> programs;
  /// Each with the location that it was given, its `kept_at`, and no first use. Spares are not among them.
  buffer_table buffers;
  std::map<common::buffer_id, published_buffer> published;
  std::map<common::graph_id, v1::RecordGraphRequest> graphs;
  std::size_t leases = 0;

  /// Follows an entry that is not a node.
  void apply(const v1::Entry& entry);
  /// Whether the memory of every buffer outlives the worker.
  [[nodiscard]] bool is_kept() const;
  /// With `reclaims` the buffers get the memory that they had. Otherwise they get what `saved_state` has of them,
  /// unless it is null. `unused` is a number that nothing else has.
  [[nodiscard]] common::result<> recreate(connection& next, const handover* saved_state, bool reclaims,
                                          common::segment_id unused);

 private:
  /// `contents` is the segment of `saved_state`, if it has one.
  common::result<> recreate_buffers(connection& next, const handover* saved_state, common::segment_id contents,
                                    bool reclaims);
};

/// For a program that is leaving its worker. Returns whether anything is lost, or was before.
bool lose_variables(std::atomic<variables_state>& variables);

common::result<v1::BuildReply> build_as(connection& through, common::program_id id, v1::BuildRequest request);

/// Launches name kernels by position, so a program that is built again must list the same.
common::result<> check_same_kernels(const v1::BuildReply& again, const std::vector<std::string>& names);
std::vector<std::string> kernel_names(const v1::BuildReply& built);

}  // namespace clmux::detail
