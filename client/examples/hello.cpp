#include <iostream>
#include <vector>

#include <clmux/clmux.hpp>

constexpr const char* source = R"(
  kernel void scale(global float* values, float factor) { values[get_global_id(0)] *= factor; }
)";

int main() try {
  clmux::queue queue;
  const clmux::kernel scale = clmux::build_source(queue.get_context(), source).get_kernel("scale");

  std::vector<float> values{1, 2, 3, 4};
  clmux::buffer buffer{values};
  queue.submit([&](clmux::handler& h) {
    h.set_args(clmux::accessor{buffer, h, clmux::read_write}, 10.0f);
    h.parallel_for(buffer.get_range(), scale);
  });

  const clmux::host_accessor result{buffer, clmux::read_only};  // Waits for the kernel.
  for (const float value : result) std::cout << value << ' ';
  std::cout << "from " << queue.get_device().get_info<clmux::info::device::name>() << '\n';
} catch (const clmux::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
