// Takes the place of server/device/backends.cpp in a real worker. Its CUDA is a fake: the OpenCL driver, with
// obstacles.

#include "tests/integration/moves/fake_cuda.hpp"

#include <cstdlib>
#include <thread>

#include "common/protocol/allocation_check.hpp"
#include "server/device/backends.hpp"
#include "server/device/cuda/slab_pool.hpp"
#include "server/device/opencl/discovery.hpp"
#include "server/device/opencl/opencl_driver.hpp"
#include "server/worker/objects/lasting_total.hpp"
#include "tests/integration/moves/fake_memory.hpp"

namespace clmux::server {
namespace {

using common::result;
namespace steering = test::fake_cuda;

bool is_told(const char* file) {
  const char* directory = std::getenv(steering::directory_variable);
  return directory != nullptr && std::filesystem::exists(std::filesystem::path{directory} / file);
}

bool is_image(const v1::Parameter& parameter) { return parameter.kind() == v1::Parameter::KIND_IMAGE; }

bool has_own_memory() { return std::getenv(steering::memory_variable) != nullptr; }

class fake_cuda_driver : public driver {
 public:
  explicit fake_cuda_driver(std::unique_ptr<driver> real) : m_real{std::move(real)} {}

  [[nodiscard]] const v1::Device& info() const override { return m_real->info(); }
  [[nodiscard]] lane_policy policy() const override { return m_real->policy(); }
  result<std::vector<std::unique_ptr<lane>>> open_lanes(const std::function<void()>& on_end) override {
    return m_real->open_lanes(on_end);
  }
  result<device_buffer> create_buffer(buffer_request request) override {
    return m_real->create_buffer(std::move(request));
  }
  std::shared_ptr<void> pin(std::span<std::byte> host) override { return m_real->pin(host); }
  void trim_memory(trimming extent) override { m_real->trim_memory(extent); }
  [[nodiscard]] bool has_surplus_memory() const override { return m_real->has_surplus_memory(); }
  void describe_memory(v1::WorkerUsage& usage) const override { m_real->describe_memory(usage); }

  result<compiled_program> build(const v1::BuildRequest& request, std::string_view code,
                                 const internal::Compilation* earlier, const build_turn& await_turn) override {
    return m_real->build(request, code, earlier, await_turn).map([](compiled_program made) {
      for (const v1::KernelSignature& kernel : made.description.kernels()) {
        const bool is_lacking = made.description.has_variables() || kernel.name().starts_with("lacking") ||
                                std::ranges::any_of(kernel.parameters(), is_image);
        made.obstacles.emplace_back(is_lacking ? "uses what the \x1b[1mfake lacks" : "");
      }
      return made;
    });
  }

 private:
  std::unique_ptr<driver> m_real;
};

/// The OpenCL driver works in place, on the pool's memory.
class discrete_fake final : public fake_cuda_driver {
 public:
  discrete_fake(std::unique_ptr<driver> real, const cuda::context& device)
      : fake_cuda_driver{std::move(real)},
        m_device{device},
        m_pool{cuda::slab_pool::create(m_device, std::size_t{8} << 30).value()} {
    m_info.set_in_place(false);
    m_info.set_shared_addresses(true);
    m_info.set_any_offset(true);
  }

  [[nodiscard]] const v1::Device& info() const override { return m_info; }
  result<device_buffer> create_buffer(buffer_request request) override {
    if (auto allowed = common::check_allocation(m_info, request.host.size()); !allowed) return common::pass_on(allowed);
    return m_pool->create_buffer(std::move(request)).map([&](device_buffer made) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the fake's addresses are the host's.
      const std::span bytes{reinterpret_cast<std::byte*>(cuda::address_of(made, 0)), made.native_size};
      made.memory = holding(fake_cuda_driver::create_buffer({.host = bytes}).value().memory, made.memory);
      return made;
    });
  }
  void keep_memory_with(slab_keeper& keeper) override { m_pool->keep_with(keeper); }
  result<std::shared_ptr<void>> reserve_addresses(std::uint64_t start, std::size_t size) override {
    return m_pool->reserve_addresses(start, size);
  }
  result<std::shared_ptr<void>> share_with_kernels(std::span<std::byte> host) override { return pin(host); }
  void trim_memory(trimming extent) override { m_pool->trim(extent); }
  [[nodiscard]] bool has_surplus_memory() const override { return m_pool->pooled_bytes() != 0; }
  void describe_memory(v1::WorkerUsage& usage) const override { usage.set_pooled_bytes(m_pool->pooled_bytes()); }

 private:
  v1::Device m_info = fake_cuda_driver::info();
  cuda::context m_device;
  std::unique_ptr<cuda::slab_pool> m_pool;
};

}  // namespace

void prepare_driver_environment() {}
void prepare_for_one_queue() {}

v1::DeviceList list_devices() {
  v1::DeviceList found = discover_devices();
  if (!has_own_memory()) return found;
  for (v1::Device& each : *found.mutable_devices()) {
    each.set_in_place(false);
    each.set_any_offset(true);
  }
  return found;
}

result<backend_choice> choose_backend(const internal::Start& settings, const test_site& /*site*/) {
  backend_choice made;
  made.chosen.set_backend(internal::BACKEND_OPENCL);
  if (settings.backend() == internal::BACKEND_OPENCL) {
    while (is_told(steering::delay_opencl)) std::this_thread::sleep_for(std::chrono::milliseconds{5});
    if (is_told(steering::break_opencl)) return common::fail(common::error_code::runtime, "the fake has no OpenCL");
  } else if (is_told(steering::break_cuda)) {
    made.chosen.set_why_not_cuda("the fake's self-test failed");
  } else {
    made.chosen.set_backend(internal::BACKEND_CUDA);
  }
  return made;
}

result<std::unique_ptr<driver>> open_driver(const internal::Start& settings, const backend_choice& choice) {
  const bool is_cuda = choice.chosen.backend() == internal::BACKEND_CUDA;
  internal::Start inner = settings;
  if (is_cuda && has_own_memory()) inner.mutable_device()->set_in_place(true);
  inner.mutable_device()->clear_any_offset();
  auto real = open_opencl_driver(inner);
  if (!real || !is_cuda) return real;
  if (!has_own_memory()) return std::make_unique<fake_cuda_driver>(std::move(*real));
  return std::make_unique<discrete_fake>(std::move(*real), steering::open_fake_memory(is_told(steering::break_import)));
}

result<std::unique_ptr<driver>> open_compiler(const internal::Start& settings) { return open_opencl_driver(settings); }

}  // namespace clmux::server
