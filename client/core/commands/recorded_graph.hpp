#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "client/core/commands/program.hpp"
#include "client/core/memory/storage.hpp"

namespace clmux::detail {

/// A launch, a copy, a fill or nothing, apart from any session.
struct portable_command {
  /// It names each buffer by its position in `buffers`, from 1.
  wire::node node;
  std::shared_ptr<program> code;
  std::vector<std::shared_ptr<storage>> buffers;

  /// For a launch.
  [[nodiscard]] const v1::KernelSignature& signature() const {
    return code->kernels()[std::get<wire::launch>(node.work).kernel];
  }
};

/// Commands that a worker keeps, to replay them on one message. It can give them to a worker that replaces a lost one.
/// Any thread, without the graph's mutex.
class recorded_graph {
 public:
  /// With their ids and edges, as `v1::RecordGraphRequest` wants them.
  explicit recorded_graph(std::vector<portable_command> commands) : m_commands{std::move(commands)} {}
  recorded_graph(const recorded_graph&) = delete;
  recorded_graph& operator=(const recorded_graph&) = delete;
  ~recorded_graph();

  /// Binds all that the commands use.
  common::result<common::graph_id> id_on(const std::shared_ptr<link>& through);

 private:
  void release();

  const std::vector<portable_command> m_commands;
  std::mutex m_mutex;
  std::shared_ptr<link> m_kept_by;
  common::graph_id m_id{};
};

}  // namespace clmux::detail
