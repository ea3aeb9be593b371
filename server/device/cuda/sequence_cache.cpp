#include "server/device/cuda/sequence_cache.hpp"

#include <boost/container_hash/hash.hpp>

#include "server/device/cuda/slab_pool.hpp"

namespace clmux::server::cuda {
namespace {

/// Making a graph costs as much as some twenty launches.
constexpr int sightings_for_a_graph = 8;
constexpr std::size_t most_graphs = 128;
constexpr std::size_t most_entries = 1024;

std::size_t key_of(sequence_cache::sequence launches) {
  std::size_t key = 0;
  for (const launch_command* launch : launches) {
    boost::hash_combine(key, launch->program->serial << 16 ^ launch->kernel ^ launch->global[0] << 40);
    for (const kernel_argument& argument : launch->arguments) {
      if (const auto* pointer = std::get_if<buffer_argument>(&argument); pointer != nullptr && pointer->buffer)
        boost::hash_combine(key, address_of(*pointer->buffer, pointer->offset));
    }
  }
  return key;
}

}  // namespace

/// A graph in which each node follows the last.
class sequence_cache::chain {
 public:
  explicit chain(const context& device) : m_device{&device} {}
  chain(const chain&) = delete;
  chain& operator=(const chain&) = delete;
  ~chain() {
    if (m_executable != nullptr) (*m_device)->executable_destroy(m_executable);
    if (m_graph != nullptr) (*m_device)->graph_destroy(m_graph);
  }

  bool build(sequence launches, kernel_calls& calls) {
    const context& device = *m_device;
    if (device->graph_create(&m_graph, 0) != status::success) return false;
    for (const launch_command* launch : launches) {
      node made{.program = launch->program->serial, .kernel = launch->kernel};
      const node_handle* after = m_nodes.empty() ? nullptr : &m_nodes.back().handle;
      if (calls.begin(*launch) != 0 || !calls.is_one_call() ||
          device->graph_add_kernel(&made.handle, m_graph, after, after != nullptr ? 1 : 0, &calls.current()) !=
              status::success)
        return false;
      calls.describe(*launch, made.description);
      m_nodes.push_back(std::move(made));
    }
    return device->graph_instantiate(&m_executable, m_graph, 0) == status::success;
  }

  /// Makes the graph the same as these launches in every byte, which an equal hash does not prove.
  bool adapt(sequence launches, kernel_calls& calls, std::string& description) {
    if (launches.size() != m_nodes.size()) return false;
    for (std::size_t index = 0; index < launches.size(); ++index) {
      const launch_command& launch = *launches[index];
      node& kept = m_nodes[index];
      if (launch.program->serial != kept.program || launch.kernel != kept.kernel || calls.begin(launch) != 0 ||
          !calls.is_one_call())
        return false;
      calls.describe(launch, description);
      if (description == kept.description) continue;
      kept.description.clear();
      if ((*m_device)->executable_set_kernel(m_executable, kept.handle, &calls.current()) != status::success)
        return false;
      kept.description = description;
    }
    return true;
  }

  bool launch(stream_handle stream) { return (*m_device)->executable_launch(m_executable, stream) == status::success; }

 private:
  struct node {
    /// Not the function's handle, which a later program may have.
    std::uint64_t program = 0;
    std::size_t kernel = 0;
    node_handle handle = nullptr;
    std::string description;
  };

  const context* m_device;
  graph_handle m_graph = nullptr;
  executable_handle m_executable = nullptr;
  std::vector<node> m_nodes;
};

sequence_cache::sequence_cache(const context& device, const call_setup& setup) : m_device{&device}, m_calls{setup} {}
sequence_cache::~sequence_cache() = default;

bool sequence_cache::launch(sequence launches, stream_handle stream) {
  if (m_entries.size() == most_entries || m_graphs > most_graphs) {
    m_entries.clear();
    m_graphs = 0;
  }
  entry& known = m_entries[key_of(launches)];
  if (known.sightings < sightings_for_a_graph && ++known.sightings == sightings_for_a_graph) {
    known.made = std::make_unique<chain>(*m_device);
    ++m_graphs;
    if (!known.made->build(launches, m_calls)) known.made.reset();
  }
  return known.made && known.made->adapt(launches, m_calls, m_description) && known.made->launch(stream);
}

}  // namespace clmux::server::cuda
