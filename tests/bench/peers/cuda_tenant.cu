// The launch rows' workload through CUDA, for measuring NVIDIA's MPS.

#include <iostream>

#include "tests/bench/tenant.hpp"

namespace clmux::bench {
namespace {

__global__ void advance(std::uint32_t* states, std::uint32_t steps) {
  const unsigned item = blockIdx.x * blockDim.x + threadIdx.x;
  std::uint32_t state = states[item];
  for (std::uint32_t step = 0; step < steps; ++step) state = state * 1664525u + 1013904223u;
  states[item] = state;
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error{cudaGetErrorString(status)};
}

class cuda_backend final : public backend {
 public:
  cuda_backend() {
    check(cudaStreamCreate(&m_stream));
    for (cudaEvent_t& stamp : m_stamps) check(cudaEventCreate(&stamp));
  }

  [[nodiscard]] device_facts facts() const override { return {"CUDA"}; }

  void reset(std::size_t items) override {
    m_items = items;
    check(cudaFree(m_states));
    check(cudaMalloc(&m_states, items * sizeof *m_states));
    check(cudaMemcpy(m_states, first_states(items).data(), items * sizeof *m_states, cudaMemcpyHostToDevice));
  }

  void set_steps(std::uint32_t steps) override { m_steps = steps; }

  void launch_and_wait(std::uint64_t count) override {
    for (; count != 0; --count) launch();
    check(cudaStreamSynchronize(m_stream));
  }

  std::uint64_t profile() override {
    check(cudaEventRecord(m_stamps[0], m_stream));
    launch();
    check(cudaEventRecord(m_stamps[1], m_stream));
    check(cudaStreamSynchronize(m_stream));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, m_stamps[0], m_stamps[1]));
    return static_cast<std::uint64_t>(milliseconds * 1e6);
  }

  std::vector<std::uint32_t> read() override {
    std::vector<std::uint32_t> states(m_items);
    check(cudaMemcpy(states.data(), m_states, m_items * sizeof *m_states, cudaMemcpyDeviceToHost));
    return states;
  }

 private:
  void launch() {
    // What NVIDIA's OpenCL driver chooses.
    constexpr unsigned group = 256;
    advance<<<static_cast<unsigned>(m_items / group), group, 0, m_stream>>>(m_states, m_steps);
  }

  cudaStream_t m_stream{};
  cudaEvent_t m_stamps[2]{};
  std::uint32_t* m_states = nullptr;
  std::size_t m_items = 0;
  std::uint32_t m_steps = 1;
};

}  // namespace
}  // namespace clmux::bench

int main() try {
  clmux::bench::cuda_backend device;
  serve(device);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
