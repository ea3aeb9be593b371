// A client to be watched. Its arguments are steps, each of which prints a line. Some first print "ready", and wait for
// a line of input.

#include <iostream>
#include <map>

#include "tests/integration/library/workload.hpp"
#include "tests/integration/watch/script.hpp"

namespace clmux::test {
namespace {

using namespace std::chrono_literals;

queue work;

void pause_here() {
  std::cout << "ready" << std::endl;
  std::string line;
  std::getline(std::cin, line);
}

event named_task(const char* name, std::function<void()> task) {
  return work.submit([&](handler& group) {
    group.set_name(name);
    group.host_task(std::move(task));
  });
}

bool known() {
  const kernel advance = common_kernel(work, "advance");
  const kernel add = common_kernel(work, "add");
  words expected = counting(script::buffer_bytes / sizeof(word));
  buffer<word> data = buffer_of(expected);
  buffer<word> sum{expected.size()};
  std::promise<void> submitted;
  const event first = named_task("first", [&] { submitted.get_future().wait(); });
  for (word term = 0; term < script::advances; ++term) {
    launch(work, advance, data, term, term == 0 ? std::vector{first} : std::vector<event>{});
    expected = advanced(expected, term);
  }
  work.submit([&](handler& group) {
    const accessor terms{data, group, read_only};
    group.set_name(script::odd_name);
    group.set_args(terms, terms, accessor{sum, group, write_only, no_init});
    group.parallel_for(sum.get_range(), add);
  });
  bool right = false;
  work.submit([&](handler& group) {
    group.set_name("last");
    group.host_task([&, view = accessor{sum, group, read_only_host_task}] { right = view[5] == 2 * expected[5]; });
  });
  submitted.set_value();
  work.wait();
  return right;
}

/// Two kernels wait for what `hold` starts and returns, which lasts through a pause.
template <typename Hold>
bool advance_behind(Hold hold) {
  const kernel advance = common_kernel(work, "advance");
  buffer<word> data = buffer_of({1});
  {
    const auto [keeper, after] = hold(data);
    launch(work, advance, data, word{1}, after);
    work.submit([&](handler& group) {
      group.set_name(script::odd_name);
      group.set_args(accessor{data, group}, word{2});
      group.parallel_for(data.get_range(), advance);
    });
    pause_here();
  }
  return contents(data) == words{14};
}

bool hold_accessor() {
  return advance_behind([](buffer<word>& data) { return std::pair{host_accessor{data}, std::vector<event>{}}; });
}

bool hold_task() {
  return advance_behind([](buffer<word>&) {
    auto held = std::make_shared<gate>();
    return std::pair{held, std::vector{held->hold(work)}};
  });
}

/// The result is only on the device during the pause.
bool keep() {
  buffer<word> data = buffer_of({1});
  const kernel advance = common_kernel(work, "advance");
  launch(work, advance, data, word{1}).wait();
  pause_here();
  launch(work, advance, data, word{2});
  return contents(data) == words{14};
}

bool spin_twice() {
  buffer<word> left = buffer_of({1});
  buffer<word> right = buffer_of({2});
  const kernel spin = spin_kernel(work);
  for (buffer<word>* each : {&left, &right}) launch(work, spin, *each, std::uint64_t{1}).wait();
  for (buffer<word>* each : {&left, &right}) launch(work, spin, *each, endless_rounds);
  pause_here();
  return false;
}

/// A kernel runs through the pause. Only for a device that runs in place.
bool hold_device() {
  const kernel await_flag =
      build_source(work.get_context(), "kernel void await_flag(volatile global uint* flag) { while (*flag == 0); }")
          .get_kernel("await_flag");
  word* flag = malloc_shared<word>(1, work);
  *flag = 0;
  work.submit([&](handler& group) {
    group.set_args(flag);
    group.parallel_for(range{1}, await_flag);
  });
  pause_here();
  std::atomic_ref{*flag}.store(1);
  work.wait();
  free(flag, work);
  return true;
}

/// Prints how long the driver says that one long kernel took.
bool time_itself() {
  queue timed{property::queue::enable_profiling{}};
  buffer<word> data = buffer_of({1});
  const event command = launch(timed, spin_kernel(timed), data, std::uint64_t{20'000'000});
  std::cout << command.get_profiling_info<info::event_profiling::command_end>() -
                   command.get_profiling_info<info::event_profiling::command_start>()
            << std::endl;
  return true;
}

bool lease() {
  const board_lease held{work};
  pause_here();
  return true;
}

/// Enough for the worker to pin the memory.
bool move_much() {
  const kernel advance = common_kernel(work, "advance");
  words expected = counting(std::size_t{1} << 20);
  buffer<word> data = buffer_of(expected);
  for (word term = 0; term < 3; ++term) {
    launch(work, advance, data, term);
    expected = advanced(expected, term);
    if (contents(data) != expected) return false;
  }
  return true;
}

/// It writes 4 words, copies 2 on the device and reads 1.
bool copy_about() {
  const words given = counting(4);
  word found = 0;
  word* data = malloc_device<word>(6, work);
  work.memcpy(data, given.data(), 4 * sizeof(word)).wait();
  work.memcpy(data + 4, data, 2 * sizeof(word)).wait();
  work.memcpy(&found, data + 5, sizeof(word)).wait();
  free(data, work);
  return found == given[1];
}

bool many() {
  buffer<word> data = buffer_of({1});
  const kernel spin = spin_kernel(work);
  for (int round = 0; round < 300; ++round) {
    for (int count = 0; count < 1000; ++count) launch(work, spin, data, std::uint64_t{1});
    work.wait();
  }
  return contents(data) == words{spun(1, 300'000)};
}

}  // namespace

int take_steps(const std::vector<std::string>& names) try {
  const std::map<std::string, bool (*)()> steps{
      {"known", known},           {"hold_accessor", hold_accessor}, {"hold_task", hold_task},  {"keep", keep},
      {"spin_twice", spin_twice}, {"time_itself", time_itself},     {"lease", lease},          {"many", many},
      {"move_much", move_much},   {"hold_device", hold_device},     {"copy_about", copy_about}};
  for (const std::string& name : names) std::cout << (steps.at(name)() ? "right" : "wrong") << std::endl;
  return 0;
} catch (const exception& failure) {
  std::cout << "error " << failure.code().value() << ' ' << failure.what() << std::endl;
  return 1;
}

}  // namespace clmux::test

int main(int count, char** arguments) { return clmux::test::take_steps({arguments + 1, arguments + count}); }
