// Takes the place of server/device/backends.cpp in a real worker. Its CUDA is a fake: the OpenCL driver, with
// obstacles.

#include "tests/integration/moves/fake_cuda.hpp"

#include <cstdlib>
#include <thread>

#include "server/device/backends.hpp"
#include "server/device/opencl/opencl_driver.hpp"

namespace clmux::server {
namespace {

using common::result;
namespace steering = test::fake_cuda;

bool is_told(const char* file) {
  const char* directory = std::getenv(steering::directory_variable);
  return directory != nullptr && std::filesystem::exists(std::filesystem::path{directory} / file);
}

bool is_image(const v1::Parameter& parameter) { return parameter.kind() == v1::Parameter::KIND_IMAGE; }

class fake_cuda_driver final : public driver {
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

}  // namespace

void prepare_driver_environment() {}
void prepare_for_one_queue() {}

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
  auto real = open_opencl_driver(settings);
  if (!real || choice.chosen.backend() == internal::BACKEND_OPENCL) return real;
  return std::make_unique<fake_cuda_driver>(std::move(*real));
}

result<std::unique_ptr<driver>> open_compiler(const internal::Start& settings) { return open_opencl_driver(settings); }

}  // namespace clmux::server
