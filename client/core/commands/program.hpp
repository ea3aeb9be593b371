#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "client/core/graph/link.hpp"

namespace clmux::detail {

/// Code that is built for one device. It keeps its request, to build again for a worker that replaces a lost one.
/// Any thread, without the graph's mutex.
class program {
 public:
  static common::result<std::shared_ptr<program>> build(const std::shared_ptr<link>& through, v1::BuildRequest request);
  /// The driver's own binary of what the request builds.
  static common::result<std::string> binary_of(const std::shared_ptr<link>& through, v1::BuildRequest request);

  program() = default;
  program(const program&) = delete;
  program& operator=(const program&) = delete;
  ~program();

  [[nodiscard]] const std::vector<v1::KernelSignature>& kernels() const { return m_kernels; }
  [[nodiscard]] const std::string& log() const { return m_log; }
  /// CL_PROGRAM_BINARY_TYPE.
  [[nodiscard]] std::uint32_t binary_type() const { return m_binary_type; }
  /// For a launch. It fails if variables that earlier launches may have set have gone with their worker.
  common::result<common::program_id> id_on(const std::shared_ptr<link>& through);
  /// It fills in the request's program.
  common::result<v1::QueryReply> query(const std::shared_ptr<link>& through, v1::QueryRequest request);

 private:
  /// Builds it there, if need be. Under the mutex.
  common::result<> move_to(const std::shared_ptr<link>& through);
  common::result<v1::BuildReply> build_on(const std::shared_ptr<link>& through);

  void release();

  std::vector<v1::KernelSignature> m_kernels;
  std::string m_log;
  std::uint32_t m_binary_type = 0;
  std::mutex m_mutex;
  std::vector<std::string> m_names;
  std::shared_ptr<const v1::BuildRequest> m_request;
  /// The code, if it is too long for the request.
  std::shared_ptr<const parent_only_file> m_code;
  std::shared_ptr<link> m_built_on;
  common::program_id m_id{};
  common::segment_id m_code_id{};
  std::shared_ptr<std::atomic<variables_state>> m_variables;
  /// Not set if it has variables.
  first_number<common::program_id> m_first_id;
};

}  // namespace clmux::detail
