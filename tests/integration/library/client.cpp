// A client for tests that need a process of their own. Its arguments are steps, which it takes in order. Each prints
// one line: its result, or "error CODE TEXT".

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <map>
#include <thread>

#include "tests/integration/library/workload.hpp"

namespace clmux::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::size_t length = 4096;
constexpr word secret = 0x5ec4e7ed;

// Made before main and destroyed after it, whatever the steps are.
queue global_queue;
const queue global_accelerator_queue{accelerator_selector_v, property::queue::in_order{}};
words global_values = counting(length);
buffer<word> global_buffer{global_values};

word own_number() { return static_cast<word>(::getpid()); }
std::string verdict(bool right) { return right ? "right" : "wrong"; }
void say(const std::string& line) { std::cout << line << std::endl; }

std::string listen() {
  std::string line;
  std::getline(std::cin, line);
  return line;
}

std::string attempt(const std::function<std::string()>& step) {
  try {
    return step();
  } catch (const exception& failure) {
    return "error " + std::to_string(failure.code().value()) + " " + failure.what();
  }
}

std::string inspect() {
  const auto threads = std::distance(fs::directory_iterator{"/proc/self/task"}, {});
  int sockets = 0;
  for (const auto& entry : fs::directory_iterator{"/proc/self/fd"}) {
    if (std::stoi(entry.path().filename()) > STDERR_FILENO && entry.is_socket()) ++sockets;
  }
  return std::to_string(threads) + " threads, " + std::to_string(sockets) + " sockets";
}

std::string list_devices() {
  return std::to_string(device::get_devices().size()) + " devices, " +
         std::to_string(platform::get_platforms().size()) + " platforms";
}

std::string build_common() { return common_kernel(global_queue, "add").get_info<info::kernel::function_name>(); }

std::string spin_briefly(queue target) {
  buffer<word> data = buffer_of({own_number()});
  launch(target, spin_kernel(target), data, std::uint64_t{1000});
  return verdict(contents(data) == words{spun(own_number(), 1000)});
}

/// A fork and a join, on numbers that no other process has.
std::string compute() {
  const kernel advance = common_kernel(global_queue, "advance");
  const kernel add = common_kernel(global_queue, "add");
  words expected = counting(length, own_number() << 12);
  buffer<word> data = buffer_of(expected);
  for (word round = 0; round < 10; ++round) {
    buffer<word> left{length};
    buffer<word> right{length};
    launch_add(global_queue, add, data, data, left);
    launch_add(global_queue, add, data, data, right);
    launch(global_queue, advance, left, round);
    launch(global_queue, advance, right, own_number());
    launch_add(global_queue, add, left, right, data);
    for (word& value : expected) value = value * 12 + round + own_number();
  }
  return verdict(contents(data) == expected);
}

std::string deposit() {
  launch(global_queue, common_kernel(global_queue, "advance"), global_buffer, own_number()).wait();
  return "deposited";
}

std::string withdraw() {
  launch(global_queue, common_kernel(global_queue, "advance"), global_buffer, word{1});
  return verdict(contents(global_buffer) == advanced(advanced(counting(length), own_number()), 1));
}

/// Host tasks, a copy and five kernels, whose end is learnt from `khr_empty` alone.
bool results_are_there_once_empty(const kernel& advance, word round) {
  constexpr word slices = 5;
  queue& work = global_queue;
  const bool shared = work.get_device().has(aspect::usm_shared_allocations) && round % 2 == 0;
  words staged(slices * length);
  words fetched(staged.size());
  word* array = malloc<word>(staged.size(), work, shared ? usm::alloc::shared : usm::alloc::device);

  gate start;
  const event held = start.hold(work);
  const event numbered = on_host(work, [&] { std::iota(staged.begin(), staged.end(), own_number()); }, {held});
  const event updated = on_host(work, [&] { std::reverse(staged.begin(), staged.end()); }, {numbered});
  const event copied = work.copy(staged.data(), array, staged.size(), updated);
  std::vector<event> kernels;
  kernels.reserve(slices);
  for (word slice = 0; slice < slices; ++slice) {
    kernels.push_back(work.parallel_for(range{length}, copied, advance, array + slice * length, slice + round));
  }
  if (!shared) work.copy(array, fetched.data(), fetched.size(), kernels);

  bool right = !work.khr_empty();
  start.open();
  while (!work.khr_empty()) std::this_thread::sleep_for(1ms);
  const word* results = shared ? array : fetched.data();
  const word first = own_number();
  for (std::size_t at = 0; at < staged.size(); ++at) {
    right = right && results[at] == (first + staged.size() - 1 - at) * 3 + at / length + round;
  }
  right = right && std::all_of(kernels.begin(), kernels.end(), is_complete);
  work.wait();
  free(array, work);
  return right;
}

std::string poll_until_empty() {
  const kernel advance = common_kernel(global_queue, "advance");
  for (word round = 0; round < 4; ++round) {
    if (!results_are_there_once_empty(advance, round)) return "wrong in round " + std::to_string(round);
  }
  return "right";
}

/// Leaves a kernel of as many rounds as the input says, and a chain of every kind of command, to the statics.
std::string leave_work() {
  static queue late_queue{property::queue::in_order{}};
  static buffer<word> slow = buffer_of({1});
  static const kernel advance = common_kernel(late_queue, "advance");
  const event first = launch(late_queue, spin_kernel(late_queue), slow, std::uint64_t{std::stoul(listen())});
  for (word round = 0; round < 20; ++round) {
    launch(global_queue, advance, global_buffer, round, {first});
    late_queue.submit([&](handler& group) {
      group.host_task([view = accessor{global_buffer, group, read_write_host_task}] { ++view[0]; });
    });
  }
  return "left";
}

/// Never returns, and has commands in every state.
std::string hang_with_work() {
  gate never;
  buffer<word> slow = buffer_of({1});
  const kernel advance = common_kernel(global_queue, "advance");
  const event first = launch(global_queue, spin_kernel(global_queue), slow, std::uint64_t{std::stoul(listen())});
  for (word round = 0; round < 100; ++round) launch(global_queue, advance, global_buffer, round, {first});
  launch(global_queue, advance, global_buffer, word{0}, {never.hold(global_queue)});
  malloc_device<word>(length, global_queue);
  say("busy");
  global_queue.wait();
  return "the wait returned";
}

/// Never returns. Its endless kernel has always been brief, so it shares a batch with what is before it.
std::string hang_behind_fills() {
  buffer<word> data = buffer_of({1});
  const kernel spin = spin_kernel(global_queue);
  for (int count = 0; count < 60; ++count) launch(global_queue, spin, data, std::uint64_t{1}).wait();
  command_graph graph{global_queue, {property::graph::assume_buffer_outlives_graph{}}};
  graph.begin_recording(global_queue);
  for (word value = 1; value < 4; ++value) global_queue.fill(accessor{data, write_only}, value);
  launch(global_queue, spin, data, endless_rounds);
  graph.end_recording();
  global_queue.ext_oneapi_graph(graph.finalize());
  say("busy");
  global_queue.wait();
  return "the wait returned";
}

std::string exit_status_of(pid_t child) {
  int status = 0;
  ::waitpid(child, &status, 0);
  return "child status " + std::to_string(status);
}

std::string fork_and_compute() {
  const pid_t child = ::fork();
  if (child != 0) return exit_status_of(child);
  say(attempt(compute));
  std::exit(0);
}

/// The child tries the inherited queue, an unfinished event and a buffer, then a new queue, and runs the destructors.
std::string fork_with_work_pending() {
  gate held;
  const kernel advance = common_kernel(global_queue, "advance");
  const event pending = launch(global_queue, advance, global_buffer, own_number(), {held.hold(global_queue)});
  const pid_t child = ::fork();
  if (child != 0) return exit_status_of(child);
  const std::function<void()> calls[] = {[&] { launch(global_queue, advance, global_buffer, word{1}); },
                                         [&] { global_queue.wait(); }, [&] { pending.wait(); },
                                         [&] { contents(global_buffer); }, [] { spin_briefly(queue{}); }};
  for (const auto& call : calls) say(attempt([&] { return call(), "it returned"; }));
  std::exit(0);
}

/// The child lives until its input ends.
std::string fork_and_linger() {
  const pid_t child = ::fork();
  if (child != 0) return std::to_string(child);
  listen();
  std::_Exit(0);
}

std::vector<buffer<word>> buffers_of_many_sizes() {
  std::vector<buffer<word>> buffers;
  for (const std::size_t count : {1UL, 100UL, 1024UL, 5000UL, 1UL << 16, 1UL << 20}) buffers.emplace_back(count);
  return buffers;
}

std::string leave_secrets() {
  for (auto& data : buffers_of_many_sizes()) global_queue.fill(accessor{data, write_only}, secret).wait();
  word* array = malloc_device<word>(length, global_queue);
  global_queue.fill(array, secret, length).wait();
  return "left";
}

/// A kernel reads the unwritten memory, since the host's view of it need not come from the device.
std::string seek_secrets() {
  const kernel advance = common_kernel(global_queue, "advance");
  words seen(length);
  word* array = malloc_device<word>(length, global_queue);
  global_queue.copy(array, seen.data(), length, global_queue.parallel_for(range{length}, advance, array, word{0}));
  global_queue.wait();
  auto found = std::count(seen.begin(), seen.end(), secret * 3);
  for (auto& data : buffers_of_many_sizes()) {
    launch(global_queue, advance, data, word{0});
    seen = contents(data);
    found += std::count(seen.begin(), seen.end(), secret * 3);
  }
  return std::to_string(found) + " found";
}

/// Runs a kernel of as many rounds as the input says, and prints its times.
std::string spin_profiled() {
  queue timed{property::queue::enable_profiling{}};
  buffer<word> data = buffer_of({1});
  const event command = launch(timed, spin_kernel(timed), data, std::uint64_t{std::stoul(listen())});
  say("submitted");
  return std::to_string(command.get_profiling_info<info::event_profiling::command_start>()) + " " +
         std::to_string(command.get_profiling_info<info::event_profiling::command_end>());
}

/// Waits in three ways for a kernel that never ends, and prints how each wait ended.
std::string wait_for_endless_kernel() {
  error_log errors;
  queue doomed{errors.collector()};
  const auto codes = [&] {
    doomed.wait_and_throw();
    std::string text = "errors";
    for (const error& each : errors.take()) text += " " + std::to_string(static_cast<int>(each.code));
    return text;
  };
  words values{1};
  {
    buffer<word> data{values};
    const event endless = launch(doomed, spin_kernel(doomed), data, endless_rounds);
    auto reader = std::async(std::launch::async, [&] { return attempt([&] { return contents(data), "read"; }); });
    say("waiting");
    endless.wait();
    say(codes());
    say(reader.get());
  }
  return codes();
}

/// Its buffer's destructor waits for a kernel that never ends.
std::string destroy_behind_endless_kernel() {
  error_log errors;
  queue doomed{errors.collector()};
  words values{1};
  {
    buffer<word> data{values};
    launch(doomed, spin_kernel(doomed), data, endless_rounds);
    say("destroying");
  }
  doomed.wait_and_throw();
  std::string text = "values " + std::to_string(values[0]);
  for (const error& each : errors.take()) text += "; " + each.text;
  return text;
}

/// Launches a kernel of as many rounds as the input says, and a chain behind it. Checks them after one more line.
std::string spin_and_check_later() {
  error_log errors;
  queue work{errors.collector()};
  const kernel advance = common_kernel(work, "advance");
  const std::uint64_t rounds = std::stoul(listen());
  words expected{spun(own_number(), rounds)};
  buffer<word> data = buffer_of({own_number()});
  launch(work, spin_kernel(work), data, rounds);
  for (word term = 0; term < 100; ++term) {
    launch(work, advance, data, term);
    expected = advanced(expected, term);
  }
  say("submitted");
  listen();
  return verdict(contents(data) == expected);
}

/// Builds first, and then waits for a line.
std::string store_wildly() {
  constexpr const char* source = "kernel void stray(ulong address) { *(global volatile uint*)address = 1; }";
  error_log errors;
  queue doomed{errors.collector()};
  const kernel stray = build_source(doomed.get_context(), source).get_kernel("stray");
  say("built");
  listen();
  doomed.single_task(stray, std::uint64_t{64});
  doomed.wait_and_throw();
  return errors.take().at(0).text;
}

std::string compute_for_ever() {
  say("started");
  while (compute() == "right") continue;
  return "wrong";
}

/// Keeps more chains waiting than there are lanes, of kernels of as many rounds as the input says.
std::string flood() {
  const kernel spin = spin_kernel(global_queue);
  const std::uint64_t rounds = std::stoul(listen());
  std::vector<buffer<word>> chains;
  while (chains.size() < flood_chains) chains.push_back(buffer_of({1}));
  for (std::size_t count = 0; count < flood_kernels; ++count)
    launch(global_queue, spin, chains[count % flood_chains], rounds);
  say("flooding");
  global_queue.wait();
  return "drained";
}

/// Keeps the published buffer until the process ends.
std::string read_table() {
  static auto table = open_published<word>(global_queue.get_context(), "table");
  if (!table) return "none";
  buffer<word> sum{table->get_range()};
  global_queue.submit([&](handler& group) {
    const accessor entries{*table, group};
    group.set_args(entries, entries, accessor{sum, group, write_only, no_init});
    group.parallel_for(sum.get_range(), common_kernel(global_queue, "add"));
  });
  words doubled = counting(table->size());
  for (word& value : doubled) value *= 2;
  return contents(sum) == doubled ? "right" : "wrong";
}

std::string print_from_kernels() {
  constexpr const char* source = R"(kernel void greet(uint who, uint turn) { printf("%u says %u\n", who, turn); })";
  const kernel greet = build_source(global_queue.get_context(), source).get_kernel("greet");
  for (word turn = 0; turn < 10; ++turn) {
    global_queue.single_task(greet, own_number(), turn).wait();
    say("ended");
  }
  return "printed";
}

std::string fail_with_no_handler() {
  const rlimit no_core{};
  ::setrlimit(RLIMIT_CORE, &no_core);
  on_host(global_queue, [] { throw std::runtime_error{"nobody handles this"}; });
  global_queue.wait();
  say("waited");
  global_queue.throw_asynchronous();
  return "survived";
}

}  // namespace

int take_steps(const std::vector<std::string>& names) {
  const std::map<std::string, std::function<std::string()>> steps{
      {"pause", [] { return listen(), "resumed"; }},
      {"inspect", inspect},
      {"list_devices", list_devices},
      {"build_common", build_common},
      {"use_global_queue", [] { return spin_briefly(global_queue); }},
      {"use_new_queue", [] { return spin_briefly(queue{}); }},
      {"compute", compute},
      {"deposit", deposit},
      {"withdraw", withdraw},
      {"poll_until_empty", poll_until_empty},
      {"leave_work", leave_work},
      {"hang_with_work", hang_with_work},
      {"hang_behind_fills", hang_behind_fills},
      {"fork_and_compute", fork_and_compute},
      {"fork_with_work_pending", fork_with_work_pending},
      {"fork_and_linger", fork_and_linger},
      {"leave_secrets", leave_secrets},
      {"seek_secrets", seek_secrets},
      {"spin_profiled", spin_profiled},
      {"wait_for_endless_kernel", wait_for_endless_kernel},
      {"destroy_behind_endless_kernel", destroy_behind_endless_kernel},
      {"spin_and_check_later", spin_and_check_later},
      {"store_wildly", store_wildly},
      {"compute_for_ever", compute_for_ever},
      {"flood", flood},
      {"read_table", read_table},
      {"print_from_kernels", print_from_kernels},
      {"fail_with_no_handler", fail_with_no_handler},
  };
  for (const std::string& name : names) say(attempt(steps.at(name)));
  return 0;
}

}  // namespace clmux::test

int main(int count, char** arguments) { return clmux::test::take_steps({arguments + 1, arguments + count}); }
