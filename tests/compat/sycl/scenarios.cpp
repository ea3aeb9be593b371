// Faults that SYCL runtimes are known for, one for each argument. It exits with 0 if the result is right.

#include <atomic>
#include <iostream>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "counting.hpp"

namespace {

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

bool location_after_copy() {
  sycl::queue q;
  const int value = 41;
  sycl::buffer<int> data{sycl::range{1}};
  q.submit([&](sycl::handler& h) { h.copy(&value, sycl::accessor{data, h, sycl::write_only, sycl::no_init}); });
  q.submit([&](sycl::handler& h) {
    const sycl::ext::oneapi::accessor_property_list place{sycl::ext::intel::buffer_location<1>};
    const sycl::accessor placed{data, h, place};
    h.single_task([=] { ++placed[0]; });
  });
  return sycl::host_accessor{data}[0] == 42;
}

/// A kernel that depends on a failed host task does not run, and an independent one does.
bool failed_dependency() {
  sycl::queue q{[](const sycl::exception_list& /*errors*/) {}};
  int* dependent = counter(q);
  int* independent = counter(q);
  const sycl::event failed =
      q.submit([](sycl::handler& h) { h.host_task([] { throw std::runtime_error{"failed"}; }); });
  increment(q, dependent, {failed});
  increment(q, independent);
  q.wait_and_throw();
  increment(q, dependent, {failed}).wait();
  return *dependent == 0 && *independent == 1;
}

/// A kernel does not wait for unrelated ones that a host accessor holds back.
bool behind_accessor() {
  sycl::queue q;
  sycl::buffer<int> held{sycl::range{1}};
  {
    const sycl::host_accessor value{held};
    value[0] = 0;
    for (int launches = 0; launches < 100'000; ++launches) increment(q, held);
    increment(q, counter(q)).wait();
  }
  return sycl::host_accessor{held}[0] == 100'000;
}

bool released_in_use() {
  sycl::queue q;
  int* result = counter(q);
  {
    sycl::buffer<int> scratch{sycl::range{1 << 20}};
    q.submit([&](sycl::handler& h) {
      const sycl::accessor values{scratch, h, sycl::no_init};
      h.single_task([=] {
        volatile int& kept = values[1000];
        kept = 7;
        dawdle();
        *result = kept;
      });
    });
  }
  sycl::buffer<int> next{sycl::range{1 << 20}};
  q.submit([&](sycl::handler& h) { h.fill(sycl::accessor{next, h, sycl::no_init}, 1); });
  q.wait();
  return *result == 7;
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
    dawdle();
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
  const std::map<std::string, bool (*)()> scenarios{{"bad_work_groups", bad_work_groups},
                                                    {"buffer_location", buffer_location},
                                                    {"early_profile", early_profile},
                                                    {"empty_commands", empty_commands},
                                                    {"empty_queue", empty_queue},
                                                    {"exit_in_flight", exit_in_flight},
                                                    {"first_result", first_result},
                                                    {"held_mutex", held_mutex},
                                                    {"long_chain", long_chain},
                                                    {"many_queues", many_queues},
                                                    {"only_polling", only_polling},
                                                    {"threads_on_a_buffer", threads_on_a_buffer},
                                                    {"too_much_memory", too_much_memory},
                                                    {"location_after_copy", location_after_copy},
                                                    {"failed_dependency", failed_dependency},
                                                    {"behind_accessor", behind_accessor},
                                                    {"released_in_use", released_in_use}};
  return scenarios.at(arguments[1])() ? 0 : 1;
}
