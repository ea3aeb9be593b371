// streaming_client library|opencl
//
// For each number on its input, it streams that many hundreds of launches, waiting after each hundred. Then it prints
// whether all that it has launched so far has run.

#include <iostream>

#include <clmux/clmux.hpp>

#include "tests/support/opencl/wide_launches.hpp"

namespace {

class library_launches {
 public:
  library_launches() { m_queue.fill(m_pointer, 0, 1); }

  void enqueue(int count) {
    for (int number = 0; number < count; ++number) {
      m_queue.submit([&](clmux::handler& group) {
        group.set_args(m_pointer, clmux::accessor{m_buffer, group, clmux::read_write});
        for (int index = 2; index < 8; ++index) group.set_arg(index, m_pointer);
        for (int index = 8; index < 12; ++index) group.set_arg(index, number);
        for (int index = 12; index < 16; ++index) group.set_arg(index, std::array<float, 4>{});
        group.single_task(m_kernel);
      });
    }
  }
  void finish() const { m_queue.wait_and_throw(); }
  [[nodiscard]] int sum() {
    int value = 0;
    m_queue.memcpy(&value, m_pointer, sizeof value).wait();
    return value;
  }

 private:
  clmux::queue m_queue{clmux::property::queue::in_order{}};
  clmux::kernel m_kernel = clmux::build_source(m_queue.get_context(), clmux::test::wide_source).get_kernel("wide");
  int* m_pointer = clmux::malloc_device<int>(1, m_queue);
  clmux::buffer<int> m_buffer{1};
};

template <typename Launches>
void serve() {
  Launches launches;
  int total = 0;
  for (int hundreds = 0; std::cin >> hundreds;) {
    for (total += hundreds; hundreds != 0; --hundreds) {
      launches.enqueue(100);
      launches.finish();
    }
    std::cout << (launches.sum() == total * 4950 ? "right" : "wrong") << std::endl;
  }
}

}  // namespace

int main(int /*count*/, char** arguments) {
  arguments[1] == std::string_view{"library"} ? serve<library_launches>() : serve<clmux::test::wide_launches>();
}
