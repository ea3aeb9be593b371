// Prints the median microseconds of a launch with its wait, and of copies of 64 MiB.

#include <algorithm>
#include <chrono>
#include <iostream>
#include <vector>

#include <sycl/sycl.hpp>

namespace {

template <typename Action>
void measure(const char* name, std::size_t rounds, Action action) {
  using clock = std::chrono::steady_clock;
  std::vector<double> times;
  while (times.size() != rounds) {
    const clock::time_point start = clock::now();
    action().wait();
    times.push_back(std::chrono::duration<double, std::micro>{clock::now() - start}.count());
  }
  std::sort(times.begin(), times.end());
  std::cout << name << ": " << times[rounds / 2] << '\n';
}

}  // namespace

int main() {
  constexpr std::size_t size = 64 << 20;
  sycl::queue q;
  char* one = sycl::malloc_device<char>(size, q);
  char* other = sycl::malloc_device<char>(size, q);
  std::vector<char> host(size, 1);
  measure("launch and wait", 5001, [&] { return q.single_task([=] { *one = 1; }); });
  measure("copy to USM", 15, [&] { return q.memcpy(one, host.data(), size); });
  measure("copy within USM", 15, [&] { return q.memcpy(other, one, size); });
  measure("copy from USM", 15, [&] { return q.memcpy(host.data(), other, size); });
}
