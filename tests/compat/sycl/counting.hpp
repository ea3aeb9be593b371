#pragma once

#include <vector>

#include <sycl/sycl.hpp>

inline int* counter(sycl::queue& q) { return new (sycl::malloc_shared<int>(1, q)) int{}; }

inline sycl::event increment(sycl::queue& q, int* count, const std::vector<sycl::event>& after = {}) {
  return q.single_task(after, [=] { ++*count; });
}

inline sycl::event increment(sycl::queue& q, sycl::buffer<int>& count) {
  return q.submit([&](sycl::handler& h) {
    const sycl::accessor value{count, h};
    h.single_task([=] { ++value[0]; });
  });
}

/// For kernels. It takes some tens of milliseconds.
inline void dawdle() {
  for (volatile int step = 0; step < 50'000'000; step = step + 1) continue;
}
