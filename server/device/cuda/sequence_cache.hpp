#pragma once

#include <memory>
#include <span>
#include <unordered_map>

#include "server/device/cuda/kernel_calls.hpp"

namespace clmux::server::cuda {

/// CUDA graphs of the short runs of launches that keep coming to one stream, as the steps of a simulation do. The
/// driver takes such a graph in about the time of one launch. One thread at a time.
class sequence_cache {
 public:
  using sequence = std::span<const launch_command* const>;

  sequence_cache(const context& device, const call_setup& setup);
  ~sequence_cache();

  /// False, and nothing has been launched, unless it has come often enough to have a graph.
  bool launch(sequence launches, stream_handle stream);

 private:
  class chain;

  struct entry {
    int sightings = 0;
    std::unique_ptr<chain> made;
  };

  const context* m_device;
  kernel_calls m_calls;
  /// By a hash of the kernels, the ranges and the buffers. Values may differ from one time to the next.
  std::unordered_map<std::size_t, entry> m_entries;
  std::size_t m_graphs = 0;
  /// Reused from call to call, to save allocations.
  std::string m_description;
};

}  // namespace clmux::server::cuda
