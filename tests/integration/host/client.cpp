// usage: host_client ROLE [ARGUMENT]
//
// Programs that are unusual hosts for the library. Each prints what it finds.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <iostream>
#include <map>
#include <thread>

#include <clmux/clmux.hpp>

#include "tests/integration/host/thread_limit.hpp"
#include "tests/support/opencl/bindings.hpp"

namespace clmux::test {
namespace {

constexpr const char* copy_source =
    "kernel void add_one(global int* out, global int* in) { out[get_global_id(0)] = in[0] + 1; }";

struct opencl_host {
  cl::Device device = opencl_devices().at(0);
  cl::Context context{device};
  cl::CommandQueue queue{context, device};
  cl::Kernel kernel{cl::Program{context, copy_source, true}, "add_one"};

  [[nodiscard]] cl::Buffer holding(int value, cl_mem_flags flags = 0) const {
    std::array values{value, value};
    return {context, CL_MEM_COPY_HOST_PTR | flags, sizeof values, values.data()};
  }
  cl::Event launch(const cl::Buffer& out, const cl::Buffer& in, std::size_t items = 1,
                   const std::vector<cl::Event>& after = {}) {
    kernel.setArg(0, out);
    kernel.setArg(1, in);
    cl::Event done;
    queue.enqueueNDRangeKernel(kernel, cl::NullRange, items, items, &after, &done);
    return done;
  }
  [[nodiscard]] int first_of(const cl::Buffer& data) const {
    int value = 0;
    queue.enqueueReadBuffer(data, CL_TRUE, 0, sizeof value, &value);
    return value;
  }
};

/// 42, after a kernel and a host task.
int answer_from_library() {
  queue work;
  buffer<int> data{range<1>{1}};
  work.submit([&](handler& h) { h.fill(accessor{data, h, write_only}, 41); });
  work.submit([&](handler& h) { h.host_task([value = accessor{data, h, read_write_host_task}] { ++value[0]; }); });
  return host_accessor{data, read_only}[0];
}

int answer_from_opencl() {
  opencl_host host;
  const cl::Buffer out = host.holding(0);
  host.launch(out, host.holding(41));
  return host.first_of(out);
}

void library(const std::string& /*argument*/) { std::cout << answer_from_library() << '\n'; }
void opencl(const std::string& /*argument*/) { std::cout << answer_from_opencl() << '\n'; }

void both(const std::string& /*argument*/) {
  std::cout << answer_from_opencl() << ' ';
  library({});
}

void list_libraries(const std::string& /*argument*/) {
  answer_from_library();
  std::cout << std::ifstream{"/proc/self/maps"}.rdbuf();
}

/// The worker's replacement brings new descriptors, and a memfd in a Notice.
void close_standard_streams(const std::string& clmuxctl) {
  const int report = ::dup(STDOUT_FILENO);
  opencl_devices();
  for (const int number : {0, 1, 2}) ::close(number);
  opencl_host host;
  const cl::Buffer out = host.holding(0);
  host.launch(out, host.holding(41)).wait();
  // NOLINTNEXTLINE(bugprone-command-processor,cert-env33-c)
  const int status = std::system(
      ("{ '" + clmuxctl + "' drain 0 --evict --wait && '" + clmuxctl + "' resume 0; } <>/dev/null >&0 2>&0").c_str());
  host.launch(out, out).wait();
  int open = 0;
  for (const int number : {0, 1, 2}) open += ::fcntl(number, F_GETFD) != -1 ? 1 : 0;
  ::dprintf(report, "status %d, result %d, open %d\n", status, host.first_of(out), open);
}

/// One thread writes to the closed output while others make and receive descriptors.
void write_to_closed_output(const std::string& /*argument*/) {
  const int report = ::dup(STDOUT_FILENO);
  opencl_devices();
  ::close(STDOUT_FILENO);
  std::atomic<int> landed = 0;
  {
    const std::jthread printer{[&](const std::stop_token& stop) {
      while (!stop.stop_requested()) landed += ::write(STDOUT_FILENO, "", 0) == 0 || errno != EBADF ? 1 : 0;
    }};
    const auto publish_many = [](const std::string& name) {
      const context home = queue{}.get_context();
      for (int round = 0; round < 100; ++round) publish(home, name + std::to_string(round), &round, 1);
    };
    const std::jthread first{publish_many, "first"};
    const std::jthread second{publish_many, "second"};
  }
  ::dprintf(report, "landed %d, open %d\n", landed.load(), ::fcntl(STDOUT_FILENO, F_GETFD) != -1 ? 1 : 0);
}

/// The argument is like "n=7", or "v=4" for that many MiB beyond what is in use.
void limit(const std::string& argument) {
  const auto amount = std::stoul(argument.substr(2));
  std::size_t pages = 0;
  std::ifstream{"/proc/self/statm"} >> pages;
  const auto set = [](auto resource, rlim_t value) {
    const rlimit both_limits{value, value};
    ::setrlimit(resource, &both_limits);
  };
  if (argument[0] == 'n') set(RLIMIT_NOFILE, amount);
  if (argument[0] == 'v') set(RLIMIT_AS, pages * 4096 + (amount << 20));
  if (argument[0] == 'u') allow_threads(static_cast<int>(amount));
}

void limited_library(const std::string& argument) {
  limit(argument);
  library({});
}

void limited_opencl(const std::string& argument) {
  // The loader has limits and errors of its own.
  opencl_devices();
  limit(argument);
  try {
    opencl({});
  } catch (const cl::Error& failure) {
    std::cout << failure.what() << ' ' << failure.err() << '\n';
    throw;
  }
}

void change_directory(const std::string& /*argument*/) {
  if (::chdir("/") == 0) library({});
}

void await_signal(const std::string& /*argument*/) {
  answer_from_library();
  sigset_t awaited{};
  ::sigemptyset(&awaited);
  ::sigaddset(&awaited, SIGTERM);
  ::pthread_sigmask(SIG_BLOCK, &awaited, nullptr);
  ::kill(::getpid(), SIGTERM);
  int number = 0;
  ::sigwait(&awaited, &number);
  std::cout << number << '\n';
}

/// The parent changes the value after the fork, and the child does after reading it.
void print_across_fork(int& value) {
  std::array<int, 2> changed{};
  if (::pipe(changed.data()) != 0) return;
  const pid_t child = ::fork();
  if (char signal = 0; child == 0) ::_exit(::read(changed[0], &signal, 1) == 1 ? std::exchange(value, 3) : 0);
  value = 2;
  int ending = 0;
  if (::write(changed[1], "", 1) == 1) ::waitpid(child, &ending, 0);
  std::cout << (WIFEXITED(ending) ? WEXITSTATUS(ending) : -1) << ' ' << value << '\n';
}

void fork_with_pointers(const std::string& /*argument*/) {
  opencl_host host;
  const cl::Buffer data = host.holding(1);
  print_across_fork(*static_cast<int*>(host.queue.enqueueMapBuffer(data, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, 4)));
  queue work;
  buffer<int> values{range<1>{4096}};
  work.submit([&](handler& h) { h.fill(accessor{values, h, write_only}, 1); });
  print_across_fork(host_accessor{values}[4095]);
  if (work.get_device().has(aspect::usm_shared_allocations)) print_across_fork(*malloc_shared<int>(1, work) = 1);
}

void unload_plugin(const std::string& path) {
  int value = 0;
  {
    buffer<int> data{&value, range<1>{1}};
    void* plugin = ::dlopen(path.c_str(), RTLD_NOW);
    reinterpret_cast<void (*)(buffer<int>&)>(::dlsym(plugin, "fill_with_seven"))(data);
    ::dlclose(plugin);
    std::cout << (::dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr ? "unloaded " : "loaded ");
  }
  std::cout << value << '\n';
}

void map_const_table(const std::string& /*argument*/) {
  static constexpr std::array<int, 1 << 20> table{41};
  opencl_host host;
  for (const std::size_t size : {sizeof(int), sizeof table}) {
    const cl::Buffer in{host.context, CL_MEM_USE_HOST_PTR | CL_MEM_READ_ONLY, size, const_cast<int*>(table.data())};
    const cl::Buffer out = host.holding(0);
    host.launch(out, in);
    void* mapped = host.queue.enqueueMapBuffer(in, CL_TRUE, CL_MAP_READ, 0, size);
    std::cout << *static_cast<const int*>(mapped) << ' ' << host.first_of(out) << '\n';
    host.queue.enqueueUnmapMemObject(in, mapped);
  }
}

template <typename Action>
std::string outcome_of(Action action) try {
  return std::to_string(action());
} catch (const cl::Error& /*failure*/) {
  return "error";
}

// These need the fussy driver.

void autotune(const std::string& /*argument*/) {
  opencl_host host;
  const cl::Buffer in = host.holding(41);
  const cl::Buffer out = host.holding(7);
  const auto print_all = [&] {
    std::cout << outcome_of([&] { return host.queue.finish(); }) << ' ' << host.first_of(in) << ' '
              << host.first_of(out) << '\n';
  };
  host.launch(out, in, 2);
  print_all();
  // Held back, so that the second launch is sent before the first has failed.
  cl::UserEvent gate{host.context};
  host.launch(out, in, 2, {gate});
  host.launch(out, in);
  gate.setStatus(CL_COMPLETE);
  print_all();
  host.launch(in, out, 1, {host.launch(out, in, 2)});
  print_all();

  const cl::CommandQueue other{host.context, host.device};
  host.launch(out, in, 2);
  std::vector<cl::Event> marker(1);
  host.queue.enqueueMarkerWithWaitList(nullptr, marker.data());
  other.enqueueBarrierWithWaitList(&marker);
  for (int wait = 0; wait < 2; ++wait) std::cout << outcome_of([&] { return other.finish(); }) << '\n';
}

void refuse_once(const std::string& /*argument*/) {
  opencl_host host;
  const cl::Buffer data = host.holding(0);
  const cl::CommandQueue earlier{host.context, host.device};
  const auto finish = [](const cl::CommandQueue& each) { return outcome_of([&] { return each.finish(); }) + ' '; };
  const auto poll = [](const cl::Event& done) {
    while (done.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>() > CL_COMPLETE) std::this_thread::yield();
  };
  poll(host.launch(data, data, 2));
  std::cout << finish(earlier);
  host.launch(data, data, 2);
  poll(host.launch(data, data));
  std::cout << finish({host.context, host.device}) << finish(earlier) << finish(earlier) << '\n';
}

void autotune_usm(const std::string& /*argument*/) {
  int errors = 0;
  queue work{[&](const exception_list& all) { errors += static_cast<int>(all.size()); }, {property::queue::in_order{}}};
  const char* source = "kernel void copy(global int* out, global const int* in) { *out = *in; }";
  const kernel code = build_source(work.get_context(), source).get_kernel("copy");
  int* in = malloc_device<int>(1, work);
  int* first_out = malloc_device<int>(1, work);
  int* second_out = malloc_device<int>(1, work);
  work.fill(in, 42, 1);
  work.parallel_for(nd_range<1>{2, 2}, code, first_out, in);
  work.parallel_for(nd_range<1>{1, 1}, code, second_out, in);
  int value = 0;
  work.memcpy(&value, second_out, sizeof value);
  work.wait_and_throw();
  std::cout << errors << ' ' << value << '\n';
}

/// Each run has other sub-buffers, of a buffer of the same size.
void use_sub_buffers(const std::string& run) {
  opencl_host host;
  cl::Buffer whole{host.context, CL_MEM_READ_WRITE, 1 << 20};
  for (std::size_t index = 1; index <= 40; ++index) {
    const cl_buffer_region part{index * 4096, 8 + 4 * std::stoul(run)};
    host.launch(whole.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &part), whole);
  }
  std::cout << outcome_of([&] { return host.queue.finish(); }) << '\n';
}

}  // namespace
}  // namespace clmux::test

int main(int count, char** arguments) try {
  using namespace clmux::test;
  const std::map<std::string, void (*)(const std::string&)> roles{{"autotune", autotune},
                                                                  {"autotune_usm", autotune_usm},
                                                                  {"await_signal", await_signal},
                                                                  {"both", both},
                                                                  {"change_directory", change_directory},
                                                                  {"close_standard_streams", close_standard_streams},
                                                                  {"fork_with_pointers", fork_with_pointers},
                                                                  {"limited_library", limited_library},
                                                                  {"limited_opencl", limited_opencl},
                                                                  {"list_libraries", list_libraries},
                                                                  {"map_const_table", map_const_table},
                                                                  {"refuse_once", refuse_once},
                                                                  {"unload_plugin", unload_plugin},
                                                                  {"use_sub_buffers", use_sub_buffers},
                                                                  {"write_to_closed_output", write_to_closed_output}};
  roles.at(arguments[1])(count > 2 ? arguments[2] : "");
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
