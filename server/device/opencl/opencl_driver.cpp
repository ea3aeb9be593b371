#include "server/device/opencl/opencl_driver.hpp"

#include "common/base/text.hpp"
#include "common/protocol/allocation_check.hpp"
#include "server/device/opencl/discovery.hpp"
#include "server/device/opencl/lanes.hpp"
#include "server/device/opencl/memory_pool.hpp"
#include "server/device/opencl/program_access.hpp"
#include "server/device/opencl/program_builder.hpp"

namespace clmux::server {
namespace {

internal::CompletionPolicy choose_completion(const internal::Start& settings) {
  if (settings.completion() != internal::COMPLETION_POLICY_AUTO) return settings.completion();
  // Polling would take a core from a CPU's kernels.
  if (settings.device().type() == v1::DEVICE_TYPE_CPU) return internal::COMPLETION_POLICY_CALLBACK;
  return is_nvidia(settings.device()) ? internal::COMPLETION_POLICY_FLAG : internal::COMPLETION_POLICY_POLL;
}

lane_policy choose_policy(const v1::Device& device, internal::CompletionPolicy completion) {
  lane_policy chosen = device.type() != v1::DEVICE_TYPE_CPU ? spinning_policy(1) : lane_policy{};
  chosen.calls_back = completion == internal::COMPLETION_POLICY_CALLBACK;
  chosen.is_board = device.type() == v1::DEVICE_TYPE_ACCELERATOR;
  chosen.is_first_come = !chosen.is_board;
  chosen.builds_stall = is_nvidia(device);
  return chosen;
}

/// Whether a buffer over the host's memory pins that, and gets none of the device's until a command uses it.
/// On Intel's and Mesa's drivers for GPUs it may get a copy on the device at once.
bool pins_by_wrapping(const v1::Device& device) {
  return is_nvidia(device) || device.platform().name() == "AMD Accelerated Parallel Processing" ||
         device.type() == v1::DEVICE_TYPE_CPU;
}

class opencl_driver final : public driver {
 public:
  opencl_driver(open_device device, const internal::Start& settings)
      : m_device{std::move(device)},
        m_lane_count{settings.lanes()},
        m_completion{choose_completion(settings)},
        m_pool{m_device} {
    // OpenCL gives no choice of where the device's own memory is.
    if (!m_device.info.in_place()) m_device.info.clear_shared_addresses();
  }

  [[nodiscard]] const v1::Device& info() const override { return m_device.info; }

  [[nodiscard]] lane_policy policy() const override { return choose_policy(info(), m_completion); }

  common::result<std::vector<std::unique_ptr<lane>>> open_lanes(const std::function<void()>& on_end) override {
    return make_lanes(m_device, {m_lane_count, m_completion, policy().spin}, on_end);
  }

  common::result<device_buffer> create_buffer(buffer_request request) override {
    if (auto allowed = common::check_allocation(info(), request.host.size()); !allowed) return common::pass_on(allowed);
    if (request.kept_at != 0) return common::fail(common::error_code::memory_allocation, "OpenCL keeps no memory");
    auto memory = info().in_place() ? wrap(request.host) : m_pool.take(request);
    if (!memory) return common::pass_on(memory);
    opencl_memory& native = **memory;
    return device_buffer{.host = request.host,
                         .segment = std::move(request.segment),
                         .memory = std::move(*memory),
                         .native_size = native.size,
                         .location = native.location,
                         .cleared_for = info().in_place() ? nullptr : &native.cleared_for};
  }

  /// Other drivers are left to move the bytes their own way, and get a pin that holds nothing.
  std::shared_ptr<void> pin(std::span<std::byte> host) override {
    return pins_by_wrapping(info()) ? wrap(host).value_or(nullptr) : std::make_shared<opencl_memory>();
  }

  void trim_memory(trimming extent) override { m_pool.trim(extent); }
  [[nodiscard]] bool has_surplus_memory() const override { return m_pool.has_surplus(); }
  void describe_memory(v1::WorkerUsage& usage) const override { m_pool.describe(usage); }

  common::result<compiled_program> build(const v1::BuildRequest& request, std::string_view code,
                                         const internal::Compilation* earlier, const build_turn& await_turn) override {
    return await_turn().and_then([&] { return build_program(m_device, request, code, earlier); });
  }

  common::result<> query(const built_program& program, const v1::QueryRequest& request,
                         v1::QueryReply& reply) override {
    return query_program(m_device, program, request, reply);
  }

  common::result<> access_variable(const built_program& program, const v1::AccessVariableRequest& request,
                                   v1::AccessVariableReply& reply) override {
    return access_named_variable(m_device, program, request, reply);
  }

 private:
  /// A CPU's driver uses the memory itself, so host and kernels see each other's writes with no mapping.
  common::result<std::shared_ptr<opencl_memory>> wrap(std::span<std::byte> host) const {
    cl_int status = CL_SUCCESS;
    cl::Buffer buffer{m_device.context, CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, host.size(), host.data(), &status};
    if (status != CL_SUCCESS)
      return fail_driver("use " + common::size_text(host.size()) + " of host memory", status,
                         common::error_code::memory_allocation);
    auto made = std::make_shared<opencl_memory>();
    made->buffer = std::move(buffer);
    made->size = host.size();
    return made;
  }

  open_device m_device;
  std::size_t m_lane_count;
  internal::CompletionPolicy m_completion;
  memory_pool m_pool;
};

}  // namespace

common::result<std::unique_ptr<driver>> open_opencl_driver(const internal::Start& settings) {
  return open_listed_device(settings.device()).map([&](open_device device) -> std::unique_ptr<driver> {
    return std::make_unique<opencl_driver>(std::move(device), settings);
  });
}

}  // namespace clmux::server
