// `device_global`, in both of its forms, beside one that nothing uses.

#include <iostream>

#include <sycl/sycl.hpp>

namespace oneapi = sycl::ext::oneapi::experimental;

oneapi::device_global<int> unused;
oneapi::device_global<int[4]> table;
oneapi::device_global<int, decltype(oneapi::properties{oneapi::device_image_scope})> counter;

int main() {
  sycl::queue q{sycl::property::queue::in_order{}};
  int* result = sycl::malloc_shared<int>(1, q);
  q.single_task([=] { *result = 1; }).wait_and_throw();
  std::cout << *result << '\n';

  const int values[4] = {1, 2, 3, 4};
  const int first = 100;
  q.copy(values, table);
  q.copy(&first, counter);
  for (int round = 0; round < 3; ++round) q.single_task([=] { counter.get() += table[round + 1]++; });
  int counted = 0;
  int after[4] = {};
  q.copy(counter, &counted);
  q.copy(table, after);
  q.wait_and_throw();
  std::cout << counted << '\n' << after[0] << ' ' << after[3] << '\n';
}
