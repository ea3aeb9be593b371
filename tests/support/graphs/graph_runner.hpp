#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tests/integration/library/workload.hpp"

namespace clmux::test {

/// Makes a call that needs the device, and may repeat it for as long as it throws.
using insister = std::function<void(const std::function<void()>& call)>;

/// Runs random programs through the library, on queues that it keeps, and has a sequential model judge what happened.
/// For one thread at a time.
class graph_runner {
 public:
  struct report {
    /// The first difference from the model. Empty if there is none.
    std::string fault;
    /// The errors that the program did not bring on itself. The model takes them for the loss of a worker.
    std::vector<error> foreign_errors;
    std::size_t bytes_compared = 0;
  };

  /// `blends` has the kernel `blend` for each device to use.
  explicit graph_runner(
      std::vector<kernel> blends, insister insist = [](const std::function<void()>& call) { call(); });

  /// With `failures`, some host tasks throw. With `large`, some objects have segments of their own.
  report run(std::uint64_t seed, bool failures, bool large = true);

 private:
  std::vector<kernel> m_blends;
  insister m_insist;
  std::size_t m_alignment = 128;
  error_log m_errors;
  std::vector<queue> m_queues;
};

}  // namespace clmux::test
