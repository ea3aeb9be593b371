#include "server/device/self_test.hpp"

#include <cstring>
#include <numeric>
#include <thread>

#include "common/base/clock.hpp"

namespace clmux::server {
namespace {

using common::result;

/// With no pointer to constant memory among the parameters, its table stays in constant memory.
constexpr const char* range_source = R"(
constant ulong weights[4] = {3, 5, 7, 11};
#define DIGEST(axis) ((((((get_global_id(axis) * 31 + get_local_id(axis)) * 31 + get_group_id(axis)) * 31 + \
    get_global_size(axis)) * 31 + get_local_size(axis)) * 31 + get_num_groups(axis)) * 31 + get_global_offset(axis))
__attribute__((noinline)) ulong outlined(uint axis) { return DIGEST(axis) + get_work_dim(); }
size_t place(void) {
  size_t at = 0;
  for (int axis = 2; axis >= 0; --axis) at = at * get_global_size(axis) + get_global_id(axis) - get_global_offset(axis);
  return at % 262144;
}
kernel void in_kernel(global ulong* out) {
  ulong sum = get_work_dim();
  for (uint axis = 0; axis < 4; ++axis) sum = sum * 1000003 + weights[axis] * DIGEST(axis);
  out[place()] = sum;
}
kernel void in_function(global ulong* out) {
  ulong sum = 0;
  for (uint axis = 0; axis < 4; ++axis) sum = sum * 1000003 + weights[(axis + sum) % 4] * outlined(axis);
  out[place()] = sum;
})";

constexpr const char* argument_source = R"(
constant int table[4] = {2, 3, 5, 7};
typedef struct { char c; long l; short s[3]; } mixed;
__attribute__((noinline)) int pick(constant int* from, local int* scratch, int at) { return from[at] + scratch[at]; }
kernel void spaces(global ulong* out, constant int* given, local char* odd, local int* words, local long16* wide,
                   global int* none) {
  local int own[8];
  const int id = get_local_id(0), other = 7 - id;
  own[id] = given[id]; words[id] = table[id % 4]; odd[id] = id; wide[id] = (long16)(id + 1);
  barrier(CLK_LOCAL_MEM_FENCE);
  out[get_global_id(0)] = ((own[other] * 31L + words[other]) * 31 + odd[other]) * 31 + wide[other].sf + (none == 0) +
      pick(id % 2 ? given : table, id % 3 ? own : words, id % 4);
}
kernel void values(global ulong* out, char c, short s, float3 f, mixed m, long16 l, uchar2 u) {
  const ulong all[] = {c, s, as_uint(f.x), as_uint(f.z), m.c, m.l, m.s[2], l.s0, l.sf, u.y};
  for (int at = 0; at < 10; ++at) out[at] = all[at];
}
kernel void arithmetic(global float8* out, global const uint* bits) {
  const size_t id = get_global_id(0);
  const float a = as_float(bits[id] % 0x41000000), b = 1 + (bits[id + 1] >> 8) / 16777216.f, c = -a * 1.37f;
  out[id] = (float8)(a * b + c, a / b, sqrt(a), sin(a), pow(b, a), a * 1e-38f, mad(a, b, c), exp(c) * b - a);
})";

constexpr std::size_t buffer_size = std::size_t{2} << 20;

/// One back end, with two buffers and both programs.
class bench {
 public:
  explicit bench(driver& device) : m_driver{&device} {}

  result<> open() {
    auto lanes = m_driver->open_lanes(m_on_end);
    if (!lanes) return common::pass_on(lanes);
    m_lanes = std::move(*lanes);
    for (std::shared_ptr<device_buffer>* each : {&out, &in}) {
      auto made = m_driver->create_buffer({.host = m_host});
      if (!made) return common::pass_on(made);
      *each = std::make_shared<device_buffer>(std::move(*made));
    }
    std::uint32_t state = 1;
    for (std::byte& each : m_host) each = static_cast<std::byte>((state = state * 1664525 + 1013904223) >> 24);
    return run(transfer_command{wire::direction::upload, in, 0, buffer_size, m_host.data()});
  }

  /// Gives what was compiled.
  result<internal::Compilation> build(const char* source, const internal::Compilation* earlier) {
    v1::BuildRequest request;
    request.set_format(v1::BuildRequest::FORMAT_SOURCE);
    auto made = m_driver->build(request, source, earlier, [] { return result<>{}; });
    if (!made) return common::pass_on(made);
    for (const std::string& obstacle : made->obstacles) {
      if (!obstacle.empty()) return common::fail(common::error_code::runtime, "a kernel {}", obstacle);
    }
    const auto& kernels = made->description.kernels();
    m_programs.push_back(
        std::make_shared<built_program>(built_program{made->native, {kernels.begin(), kernels.end()}}));
    return std::move(made->description);
  }

  /// Its first argument is `out`.
  [[nodiscard]] launch_command launch(std::string_view name, wire::sizes global, wire::sizes local = {},
                                      wire::sizes offset = {}) const {
    launch_command made{.global = std::move(global), .local = std::move(local), .offset = std::move(offset)};
    for (const auto& program : m_programs) {
      const auto found = std::ranges::find(program->kernels, name, &v1::KernelSignature::name);
      if (found == program->kernels.end()) continue;
      made.program = program;
      made.kernel = static_cast<std::size_t>(found - program->kernels.begin());
    }
    made.arguments.emplace_back(buffer_argument{out, 0, buffer_size});
    return made;
  }

  /// What `out` holds after the command, having been cleared before it.
  result<std::vector<std::byte>> result_of(const command& work) {
    return run(clearing_of(out))
        .and_then([&] { return run(work); })
        .and_then([&] {
          return run(transfer_command{wire::direction::download, out, 0, buffer_size, m_host.data()});
        })
        .map([&] { return m_host; });
  }

  std::shared_ptr<device_buffer> out;
  std::shared_ptr<device_buffer> in;

 private:
  result<> run(command work) {
    // A command that does not end must stay alive.
    m_running = std::move(work);
    lane& chosen = *m_lanes.front();
    chosen.enqueue({.work = &m_running, .unbatched = true});
    chosen.flush(true);
    // Asking the driver without a pause would keep its lock from the feeder.
    constexpr int polls_in_a_check = 500;
    const auto start = common::clock::now();
    for (int polls = 1; common::clock::now() < start + std::chrono::seconds{30}; ++polls) {
      const std::optional<command_end> end = chosen.poll();
      const std::int32_t status = end ? end->status : polls % polls_in_a_check == 0 ? chosen.check_context() : 0;
      if (status != 0) return common::fail(common::error_code::runtime, "a command failed with status {}", status);
      if (end) return {};
      std::this_thread::sleep_for(std::chrono::microseconds{100});
    }
    return common::fail(common::error_code::runtime, "a command did not end in 30 s");
  }

  driver* m_driver;
  std::function<void()> m_on_end = [] {};
  std::vector<std::byte> m_host{buffer_size};
  std::vector<std::shared_ptr<const built_program>> m_programs;
  command m_running;
  std::vector<std::unique_ptr<lane>> m_lanes;
};

struct trial_case {
  std::string subject;
  std::function<command(const bench&)> make;
};

command with_spaces(const bench& on) {
  launch_command made = on.launch("spaces", {16}, {8});
  made.arguments.insert(made.arguments.end(), {buffer_argument{on.in, 4096, 1024}, local_argument{9},
                                               local_argument{36}, local_argument{1024}, buffer_argument{}});
  return made;
}

command with_values(const bench& on) {
  launch_command made = on.launch("values", {1});
  for (const std::size_t size : {1U, 2U, 16U, 24U, 128U, 2U}) {
    made.arguments.emplace_back(value_argument{made.values.size(), size});
    made.values.resize(made.values.size() + size);
  }
  std::iota(made.values.begin(), made.values.end(), char{-100});
  return made;
}

command with_arithmetic(const bench& on) {
  launch_command made = on.launch("arithmetic", {buffer_size / 32});
  made.arguments.emplace_back(buffer_argument{on.in, 0, buffer_size});
  return made;
}

std::vector<trial_case> all_cases() {
  std::vector<trial_case> cases{{"local and constant arguments", with_spaces},
                                {"arguments by value", with_values},
                                {"arithmetic", with_arithmetic}};
  // Global size, local size and offset.
  const std::vector<std::array<wire::sizes, 3>> ranges{{{{1000}, {}, {}}},
                                                       {{{96}, {32}, {5}}},
                                                       {{{12, 10}, {4, 5}, {7, 1000}}},
                                                       {{{6, 4, 9}, {3, 2, 3}, {1, 2, 3}}},
                                                       {{{1, 140'000}, {1, 2}, {3, 9}}},
                                                       {{{1, 1, 70'000}, {1, 1, 1}, {0, 4, 11}}}};
  for (const char* name : {"in_kernel", "in_function"}) {
    for (const auto& range : ranges)
      cases.push_back(
          {"work-item functions", [=](const bench& on) { return on.launch(name, range[0], range[1], range[2]); }});
  }
  for (const std::size_t size : {1U, 2U, 8U, 128U}) {
    std::string pattern(size, '\0');
    std::iota(pattern.begin(), pattern.end(), '\1');
    cases.push_back({"fills", [=](const bench& on) { return fill_command{on.out, 3 * size, 1001 * size, pattern}; }});
  }
  cases.push_back({"rectangles", [](const bench& on) {
                     return copy_command{on.in, 3, on.out, 1001, 13, 5, 4, {17, 119}, {30, 150}};
                   }});
  return cases;
}

}  // namespace

result<> compare_back_ends(driver& reference, driver& candidate) {
  // Never destroyed, since after a failure the drivers may still be using them.
  static auto& benches = *new std::array{bench{reference}, bench{candidate}};
  for (bench& each : benches) {
    if (auto opened = each.open(); !opened) return opened;
  }
  for (const char* source : {range_source, argument_source}) {
    const auto built = benches[0].build(source, nullptr).and_then([&](const auto& compiled) {
      return benches[1].build(source, &compiled);
    });
    if (!built) return common::pass_on(built);
  }
  for (const trial_case& each : all_cases()) {
    const auto expected = benches[0].result_of(each.make(benches[0]));
    const auto found = expected ? benches[1].result_of(each.make(benches[1])) : expected;
    if (!found)
      return common::fail(common::error_code::runtime, "in the test of {} through {}, {}", each.subject,
                          expected ? "CUDA" : "OpenCL", found.error().message);
    if (*found != *expected)
      return common::fail(common::error_code::runtime, "the results differ in the test of {}", each.subject);
  }
  return {};
}

}  // namespace clmux::server
