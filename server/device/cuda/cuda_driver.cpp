#include "server/device/cuda/cuda_driver.hpp"

#include <algorithm>

#include "common/protocol/allocation_check.hpp"
#include "common/protocol/device_info.hpp"
#include "server/device/cuda/graph.hpp"
#include "server/device/cuda/slab_pool.hpp"
#include "server/device/cuda/stream_lane.hpp"

namespace clmux::server::cuda {
namespace {

using common::result;

/// More than four gain little, since one thread dispatches for all of them. Clients need cores too.
std::size_t count_feeders() { return std::clamp<std::size_t>(usable_cores() / 4, 1, 4); }

class cuda_driver final : public driver {
 public:
  cuda_driver(const context& device, v1::Device info, std::size_t lanes, driver_opener open_compiler)
      : m_device{device}, m_info{std::move(info)}, m_lane_count{lanes}, m_open_compiler{std::move(open_compiler)} {}

  result<> start() {
    return call_setup::create(m_device)
        .and_then([&](const call_setup& setup) {
          m_setup = setup;
          return slab_pool::create(m_device, common::memory_size_of(m_info));
        })
        .map([&](std::unique_ptr<slab_pool> pool) { m_pool = std::move(pool); });
  }

  [[nodiscard]] const v1::Device& info() const override { return m_info; }

  [[nodiscard]] lane_policy policy() const override {
    lane_policy chosen = spinning_policy(count_feeders());
    chosen.builds_stall = true;
    chosen.has_ranks = true;
    return chosen;
  }

  result<std::vector<std::unique_ptr<lane>>> open_lanes(const std::function<void()>& /*on_end*/) override {
    return make_lanes(m_device, m_setup, m_lane_count, count_feeders(), policy().spin);
  }

  result<device_buffer> create_buffer(buffer_request request) override {
    return common::check_allocation(m_info, request.host.size()).and_then([&] {
      return m_pool->create_buffer(std::move(request));
    });
  }

  void keep_memory_with(slab_keeper& keeper) override { m_pool->keep_with(keeper); }

  result<std::shared_ptr<void>> reserve_addresses(std::uint64_t start, std::size_t size) override {
    return m_pool->reserve_addresses(start, size);
  }

  result<std::shared_ptr<void>> share_with_kernels(std::span<std::byte> host) override {
    std::shared_ptr<void> pinned = pin(host);
    address seen = 0;
    if (pinned && m_device->host_address(&seen, host.data(), 0) == status::success &&
        seen == reinterpret_cast<address>(host.data()))
      return pinned;
    return common::fail(common::error_code::memory_allocation, "CUDA's driver cannot pin it at that address");
  }

  std::shared_ptr<void> pin(std::span<std::byte> host) override {
    if (m_device->host_register(host.data(), host.size(), mapped_host_memory) != status::success) return nullptr;
    return {host.data(), [this](void* start) { m_device->host_unregister(start); }};
  }

  void trim_memory(trimming extent) override { m_pool->trim(extent); }
  [[nodiscard]] bool has_surplus_memory() const override { return m_pool->pooled_bytes() != 0; }
  void describe_memory(v1::WorkerUsage& usage) const override { usage.set_pooled_bytes(m_pool->pooled_bytes()); }

  result<compiled_program> build(const v1::BuildRequest& request, std::string_view code,
                                 const internal::Compilation* earlier, const build_turn& await_turn) override {
    internal::Compilation description;
    if (earlier != nullptr) {
      description = *earlier;
      if (description.binary().empty()) description.set_binary(code.data(), code.size());
    } else {
      // That driver has a context of its own, so it stalls nothing here.
      auto compiled = compiler().and_then(
          [&](driver* opencl) { return opencl->build(request, code, nullptr, [] { return result<>{}; }); });
      if (!compiled) return compiled;
      description = std::move(compiled->description);
      if (request.for_binary() || !is_executable(description)) return compiled_program{nullptr, std::move(description)};
    }
    return load_program(m_device, std::move(description), await_turn);
  }

  std::shared_ptr<native_graph> prepare_graph(const recorded_graph& recorded) override {
    return graph::create(m_device, m_setup, recorded);
  }

 private:
  result<driver*> compiler() {
    const std::lock_guard lock{m_compiler_mutex};
    if (m_compiler) return m_compiler.get();
    return m_open_compiler().map(
        [&](std::unique_ptr<driver> opened) { return (m_compiler = std::move(opened)).get(); });
  }

  context m_device;
  v1::Device m_info;
  std::size_t m_lane_count;
  call_setup m_setup;
  std::unique_ptr<slab_pool> m_pool;

  driver_opener m_open_compiler;
  std::mutex m_compiler_mutex;
  std::unique_ptr<driver> m_compiler;
};

}  // namespace

result<std::unique_ptr<driver>> open_driver(const api& calls, v1::Device device, std::size_t lanes,
                                            driver_opener open_compiler) {
  const result<context> opened = context::open(calls, device.uuid());
  if (!opened) return common::pass_on(opened);
  auto made = std::make_unique<cuda_driver>(*opened, std::move(device), lanes, std::move(open_compiler));
  return made->start().map([&]() -> std::unique_ptr<driver> { return std::move(made); });
}

}  // namespace clmux::server::cuda
