// Faults that SYCL runtimes are known for, one for each argument. It exits with 0 if the result is right.

#include <atomic>
#include <iostream>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include <sycl/sycl.hpp>

namespace {

int* counter(sycl::queue& q) { return new (sycl::malloc_shared<int>(1, q)) int{}; }

sycl::event increment(sycl::queue& q, int* count, const std::vector<sycl::event>& after = {}) {
  return q.single_task(after, [=] { ++*count; });
}

sycl::event increment(sycl::queue& q, sycl::buffer<int>& count) {
  return q.submit([&](sycl::handler& h) {
    const sycl::accessor value{count, h};
    h.single_task([=] { ++value[0]; });
  });
}

template <typename Action>
bool throws(sycl::errc code, Action action) {
  try {
    action();
  } catch (const sycl::exception& error) {
    return error.code() == code;
  }
  return false;
}

bool many_queues() {
  sycl::queue first;
  int* count = counter(first);
  sycl::event last;
  for (int made = 0; made < 10'000; ++made) {
    sycl::queue brief;
    last = increment(brief, count, {last});
  }
  last.wait();
  return *count == 10'000;
}

/// Whenever the queue says that it is empty, all results must be there.
bool empty_queue() {
  sycl::queue q;
  int* source = sycl::malloc_shared<int>(5, q);
  int* target = sycl::malloc_shared<int>(5, q);
  for (int round = 1; round <= 500; ++round) {
    const sycl::event filled = q.submit([&](sycl::handler& h) { h.host_task([=] { std::fill_n(source, 5, round); }); });
    const sycl::event copied = q.copy(source, target, 5, filled);
    for (int slice = 0; slice < 5; ++slice) increment(q, target + slice, {copied});
    while (!q.ext_oneapi_empty()) std::this_thread::yield();
    if (std::count(target, target + 5, round + 1) != 5) return false;
    q.wait();
  }
  return true;
}

/// Asking for one command's times waits for no other.
bool early_profile() {
  using namespace sycl::info::event_profiling;
  sycl::queue q{sycl::property::queue::enable_profiling{}};
  std::atomic<bool> may_end = false;
  q.submit([&](sycl::handler& h) { h.host_task([&] { may_end.wait(false); }); });
  const sycl::event timed = increment(q, counter(q));
  const std::array times{timed.get_profiling_info<command_submit>(), timed.get_profiling_info<command_start>(),
                         timed.get_profiling_info<command_end>()};
  may_end = true;
  may_end.notify_one();
  q.wait();
  return std::is_sorted(times.begin(), times.end());
}

bool buffer_location() {
  sycl::queue q;
  int value = 1;
  sycl::buffer data{&value, sycl::range{1}, {sycl::property::buffer::detail::buffer_location{1}}};
  increment(q, data);
  return sycl::host_accessor{data}[0] == 2;
}

/// The kernel depends on a host task, which needs a mutex that the submitter holds.
bool held_mutex() {
  sycl::queue q;
  int* count = counter(q);
  std::mutex mutex;
  {
    const std::lock_guard lock{mutex};
    increment(q, count,
              {q.submit([&](sycl::handler& h) { h.host_task([&] { const std::lock_guard taken{mutex}; }); })});
  }
  q.wait();
  return *count == 1;
}

bool only_polling() {
  sycl::queue q;
  int* count = counter(q);
  const sycl::event polled = increment(q, count);
  while (polled.get_info<sycl::info::event::command_execution_status>() != sycl::info::event_command_status::complete)
    std::this_thread::yield();
  return *count == 1;
}

bool long_chain() {
  sycl::queue q;
  int* count = counter(q);
  sycl::event last;
  for (int link = 0; link < 100'000; ++link) last = increment(q, count, {last});
  last.wait();
  return *count == 100'000;
}

bool bad_work_groups() {
  sycl::queue q;
  int* count = counter(q);
  const auto launch = [&](std::size_t size) {
    q.parallel_for(sycl::nd_range<1>{size, size}, [=](sycl::nd_item<1> /*item*/) { ++*count; }).wait();
  };
  for (int attempt = 0; attempt < 1000; ++attempt) {
    if (!throws(sycl::errc::nd_range, [&] { launch(1 << 20); })) return false;
  }
  launch(1);
  return *count == 1;
}

/// A copy and a kernel of no size still pass the order on.
bool empty_commands() {
  sycl::queue q;
  int* count = counter(q);
  int* other = counter(q);
  const sycl::event slow = q.single_task([=] {
    for (volatile int step = 0; step < 50'000'000; step = step + 1) continue;
    *count = 10;
  });
  const sycl::event nothing =
      q.parallel_for(0, q.memcpy(other, count, 0, slow), [=](sycl::id<1> /*i*/) { *count = 0; });
  increment(q, count, {nothing});
  q.wait();
  return *count == 11;
}

bool exit_in_flight() {
  static sycl::queue q;
  static sycl::buffer<int> count{sycl::range{1}};
  for (int launches = 0; launches < 1000; ++launches) increment(q, count);
  return true;
}

bool threads_on_a_buffer() {
  sycl::queue q;
  sycl::buffer<int> count{sycl::range{1}};
  sycl::host_accessor{count}[0] = 0;
  std::vector<std::thread> threads;
  for (const bool on_host : {true, false, true, false}) {
    threads.emplace_back([&, on_host] {
      for (int round = 0; round < 500; ++round)
        on_host ? void(++sycl::host_accessor{count}[0]) : void(increment(q, count));
    });
  }
  for (std::thread& each : threads) each.join();
  return sycl::host_accessor{count}[0] == 2000;
}

bool too_much_memory() {
  sycl::queue q;
  if (sycl::malloc_device<char>(std::size_t{1} << 46, q) != nullptr) return false;
  int* count = counter(q);
  increment(q, count).wait();
  return *count == 1;
}

/// Says when it has its first result, and stays until its input ends.
bool first_result() {
  const bool is_right = only_polling();
  std::cout << "ready" << std::endl;
  std::cin.get();
  return is_right;
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const std::map<std::string, bool (*)()> scenarios{
      {"bad_work_groups", bad_work_groups}, {"buffer_location", buffer_location},
      {"early_profile", early_profile},     {"empty_commands", empty_commands},
      {"empty_queue", empty_queue},         {"exit_in_flight", exit_in_flight},
      {"first_result", first_result},       {"held_mutex", held_mutex},
      {"long_chain", long_chain},           {"many_queues", many_queues},
      {"only_polling", only_polling},       {"threads_on_a_buffer", threads_on_a_buffer},
      {"too_much_memory", too_much_memory}};
  return scenarios.at(arguments[1])() ? 0 : 1;
}
