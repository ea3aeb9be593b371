// The fixtures, and the roles that this program plays when a test runs it again with `--client STEP...`.

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>

#include <CL/cl.h>
#include <nlohmann/json.hpp>

#include "tests/integration/fpga/fixture.hpp"

namespace clmux::test {

std::string board_image(int variant) {
  return simulated_board::image("#define VARIANT " + std::to_string(variant) + R"(
    kernel void add(global int* data, int amount) { data[get_global_id(0)] += amount; }
    kernel void add_in_hbm(global __attribute__((buffer_location("HBM"))) int* data, int amount) {
      data[get_global_id(0)] += amount;
    }
    kernel void add_variant(global int* data) { *data += 100 + VARIANT; }
    kernel void fold(global int* sum, int term) { *sum = (*sum * 3 + term) % 1000003; }
    kernel void put(global int* data, int index) { data[index] = index + 1; }
    kernel void hold(volatile global int* open) { while (*open == 0) {} }
    kernel void meet(volatile global int* arrived, int party, global int* met) {
      atomic_inc(arrived);
      while (*arrived < party) {}
      *met = *arrived;
    }
    kernel void fail_late(global int* data, int amount) { *data = amount; }
    kernel void refuse_early(global int* data, int amount) { *data = amount; }
  )");
}

std::string spirv_module() {
  std::ifstream file{test_path("fpga_test.spv"), std::ios::binary};
  return {std::istreambuf_iterator<char>{file}, {}};
}

event add(queue& q, const kernel& code, buffer<int>& data, int amount, const property_list& properties) {
  return q.submit([&](handler& h) {
    h.set_args(accessor{data, h, read_write, properties}, amount);
    h.parallel_for(data.get_range(), code);
  });
}

std::vector<int> contents(buffer<int>& data) {
  const host_accessor view{data, read_only};
  return {view.begin(), view.end()};
}

device_words::device_words(const queue& owner, std::size_t count, const property_list& properties)
    : m_owner{owner}, m_count{count}, m_data{malloc_device<int>(count, owner, properties)} {
  m_owner.fill(m_data, 0, count).wait();
}

std::vector<int> device_words::read() {
  std::vector<int> words(m_count, -1);
  m_owner.copy(m_data, words.data(), m_count).wait();
  return words;
}

// Destructors and host accessors wait without a deadline of their own.
served::served() { ::alarm(static_cast<unsigned>(3 * deadline / 1s)); }
served::~served() { ::alarm(0); }

void served::TearDown() {
  if (!server) return;
  for (const exception& error : take_errors(q)) ADD_FAILURE() << "an error was not expected: " << error.what();
  if (HasFailure()) std::cerr << "The daemon's log:\n" << server->log();
  EXPECT_EQ(server->stop(), 0);
}

void served::serve(const std::string& config, const environment& changes) {
  server.emplace(config, changes);
  ::setenv("CLMUX_DIR", server->dir().c_str(), 1);
  q = make_queue();
}

queue served::make_queue(const property_list& properties) const {
  const async_handler keep = [kept = m_errors](const exception_list& errors) {
    for (const std::exception_ptr& each : errors) {
      try {
        std::rethrow_exception(each);
      } catch (const exception& error) {
        kept->push_back(error);
      }
    }
  };
  return queue{device{}, keep, properties};
}

std::vector<exception> served::take_errors(const queue& from) {
  EXPECT_TRUE(from.wait_for(deadline));
  from.throw_asynchronous();
  return std::exchange(*m_errors, {});
}

process served::start_client(const texts& steps, const environment& changes) const {
  texts arguments{std::filesystem::read_symlink("/proc/self/exe"), "--client"};
  arguments.insert(arguments.end(), steps.begin(), steps.end());
  return process{arguments, server.value().client_environment(changes)};
}

namespace {

std::uint64_t figure(const nlohmann::json& value) {
  return value.is_boolean() ? std::uint64_t{value.get<bool>()} : value.get<std::uint64_t>();
}

}  // namespace

void served::await_session(pid_t client, const std::string& field, std::uint64_t value) const {
  const auto matches = [&](const nlohmann::json& it) {
    return it.at("pid") == client && figure(it.at(field)) == value;
  };
  server.value().await_status(
      [&](const nlohmann::json& status) { return std::ranges::any_of(status.at("sessions"), matches); }, deadline);
}

void served::await_worker(const std::string& field, std::uint64_t value) const {
  server.value().await_status(
      [&](const nlohmann::json& status) {
        const nlohmann::json& worker = status.at("workers").at(0);
        return worker.at("responding") == true && figure(worker.at(field)) == value;
      },
      deadline);
}

std::map<int, served::location_use> served::locations() const {
  const nlohmann::json status = server.value().status();
  std::map<int, location_use> found;
  for (const nlohmann::json& each : status.at("workers").at(0).at("locations")) {
    found[each.at("id").get<int>()] = {each.at("name"), each.at("size"), each.at("used_bytes")};
  }
  return found;
}

void on_board::SetUp() {
  if (!simulated_board::available()) GTEST_SKIP() << "the simulated board needs PoCL: install pocl-opencl-icd";
}

void on_board::TearDown() {
  served::TearDown();
  if (!board) return;
  EXPECT_EQ(seen().violations, texts{});
  EXPECT_EQ(seen().contexts_refused, 0U);
}

void on_board::start(const std::string& config, const board_options& options) {
  environment changes;
  for (const std::string& setting : board.emplace(options).environment()) {
    const std::size_t equals = setting.find('=');
    changes[setting.substr(0, equals)] = setting.substr(equals + 1);
  }
  serve(config, changes);
}

kernel on_board::get(const std::string& name) {
  if (!m_image) m_image = load_binary(q.get_context(), board_image());
  return m_image->get_kernel(name);
}

std::size_t on_board::launches_of(const std::string& name) const {
  return static_cast<std::size_t>(std::ranges::count(seen().launches, name));
}

void on_board::await_launches(const std::string& name, std::size_t count) const {
  if (!eventually([&] { return launches_of(name) >= count; }, deadline)) {
    throw std::runtime_error{"the driver has started " + name + " " + std::to_string(launches_of(name)) + " times"};
  }
}

namespace {

void say(const std::string& line) { std::cout << line << std::endl; }

void rethrow_first(const exception_list& errors) { std::rethrow_exception(*errors.begin()); }

/// Each queue gets a link of one chain and a kernel that depends on nothing, and is dropped with both unfinished.
bool churn(queue& q, int queues) {
  const kernel_bundle<> image = load_binary(q.get_context(), board_image());
  device_words marks{q, static_cast<std::size_t>(queues)};
  std::vector<int> expected_marks;
  int expected_sum = 0;
  buffer<int> sum{&std::as_const(expected_sum), range{1}};
  std::vector<event> puts;
  for (int index = 0; index < queues; ++index) {
    queue brief = index % 3 == 0   ? queue{rethrow_first}
                  : index % 3 == 1 ? queue{rethrow_first, property::queue::in_order{}}
                                   : queue{rethrow_first, property::queue::enable_profiling{}};
    add(brief, image.get_kernel("fold"), sum, index);
    puts.push_back(brief.single_task(image.get_kernel("put"), marks.get(), index));
    expected_sum = (expected_sum * 3 + index) % 1000003;
    expected_marks.push_back(index + 1);
    if (index == 100) {
      puts[50].wait();
      say("under way");
    }
  }
  event::wait(puts);
  return contents(sum) == std::vector{expected_sum} && marks.read() == expected_marks;
}

/// Says "ready", waits for a line if `on_cue`, and then launches and waits `count` times.
bool launch(queue& q, int variant, int count, bool on_cue) {
  const kernel code = load_binary(q.get_context(), board_image(variant)).get_kernel("add_variant");
  device_words sum{q, 1};
  if (std::string cue; on_cue) {
    say("ready");
    std::getline(std::cin, cue);
  }
  for (int index = 0; index < count; ++index) {
    const event done = q.single_task(code, sum.get());
    if (!on_cue && index == 0) say("submitted");
    done.wait_and_throw();
  }
  return sum.read() == std::vector{count * (100 + variant)};
}

/// Compiles the standard input with the first OpenCL device, and writes its binary to the standard output.
bool compile_directly() {
  const std::string source{std::istreambuf_iterator<char>{std::cin}, {}};
  const char* text = source.c_str();
  cl_platform_id platform = nullptr;
  cl_device_id target = nullptr;
  if (clGetPlatformIDs(1, &platform, nullptr) != CL_SUCCESS) return false;
  if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &target, nullptr) != CL_SUCCESS) return false;
  cl_context owner = clCreateContext(nullptr, 1, &target, nullptr, nullptr, nullptr);
  cl_program program = clCreateProgramWithSource(owner, 1, &text, nullptr, nullptr);
  if (clBuildProgram(program, 1, &target, "", nullptr, nullptr) != CL_SUCCESS) return false;
  std::size_t size = 0;
  clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr);
  std::string binary(size, '\0');
  char* into = binary.data();
  if (clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof into, &into, nullptr) != CL_SUCCESS) return false;
  std::cout << binary << std::flush;
  clReleaseProgram(program);
  clReleaseContext(owner);
  return true;
}

int play(const texts& steps) try {
  queue q{rethrow_first};
  std::optional<board_lease> lease;
  for (const std::string& step : steps) {
    std::istringstream words{step};
    std::string role;
    int first = 0;
    int second = 0;
    words >> role >> first >> second;
    if (role == "compile") return compile_directly() ? 0 : 1;
    if (role == "churn") {
      say(churn(q, first) ? "right" : "wrong");
    } else if (role == "launch" || role == "launch_on_cue") {
      say(launch(q, first, second, role == "launch_on_cue") ? "right" : "wrong");
    } else if (role == "lease") {
      lease.emplace(q);
      say("leased");
    } else if (role == "hold_for_ever") {
      const device_words never{q, 1};
      q.single_task(load_binary(q.get_context(), board_image()).get_kernel("hold"), never.get()).wait_and_throw();
    } else if (role == "greet") {
      q.single_task(build_spirv(q.get_context(), spirv_module()).get_kernel("greet"), first).wait_and_throw();
      say("greeted");
    } else if (role == "pause") {
      std::getline(std::cin, role);
    } else {
      throw std::invalid_argument{"there is no role " + role};
    }
  }
  return 0;
} catch (const exception& error) {
  say(error.code() == errc::device_lost ? "device lost" : error.what());
  return 1;
}

}  // namespace
}  // namespace clmux::test

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view{argv[1]} == "--client") return clmux::test::play({argv + 2, argv + argc});
  ::unsetenv("CLMUX_DEVICE");
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
