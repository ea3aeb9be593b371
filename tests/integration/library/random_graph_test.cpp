// Runs random programs through the library, and has a sequential model judge what happened.

#include <atomic>
#include <map>

#include "tests/integration/library/fixture.hpp"
#include "tests/integration/library/graph_plan.hpp"

namespace clmux::test {
namespace {

using byte = std::uint8_t;
using plan::action;
using plan::write_mode;

constexpr const char* injected = "an injected failure";

/// The last `Dimensions` of three numbers that count bytes along the last, in elements of `width` bytes.
template <typename Coordinates>
Coordinates trailing(plan::triple sides, std::size_t width = 1) {
  sides[2] /= width;
  Coordinates values;
  for (int d = 0; d < Coordinates::dimensions; ++d) values[d] = sides.at(3 - Coordinates::dimensions + word(d));
  return values;
}

template <typename Use>
void with_dimensions(const plan::part& box, Use use) {
  if (box.dimensions == 1) use(std::integral_constant<int, 1>{});
  if (box.dimensions == 2) use(std::integral_constant<int, 2>{});
  if (box.dimensions == 3) use(std::integral_constant<int, 3>{});
}

template <typename Use>
void with_write_mode(const plan::step& writer, Use use) {
  const property_list properties = writer.mode == write_mode::replace ? property_list{no_init} : property_list{};
  const bool reads = writer.mode == write_mode::update || (writer.mode == write_mode::replace && writer.salt % 2 == 0);
  if (reads) use(std::integral_constant<access_mode, access_mode::read_write>{}, properties);
  if (!reads) use(std::integral_constant<access_mode, access_mode::write>{}, properties);
}

/// The kernel's `box`.
std::array<word, 9> kernel_box(const plan::part& box) {
  std::array<word, 9> numbers{};
  std::size_t at = 0;
  for (const auto& sides : {box.extent, box.size, box.offset}) {
    for (const std::size_t side : sides) numbers.at(at++) = static_cast<word>(side);
  }
  return numbers;
}

/// What the host does with a step's accessors, which these functions keep alive.
struct host_work {
  std::function<plan::bytes()> read;
  std::function<void(const plan::bytes& input)> write;

  template <typename Accessor>
  void read_through(const Accessor& view) {
    read = [view] { return plan::bytes(view.begin(), view.end()); };
  }

  template <typename Accessor>
  void write_through(const Accessor& view, const plan::step& writer) {
    write = [view, &writer](const plan::bytes& input) {
      std::size_t n = 0;
      for (byte& value : view) {
        value = plan::blend(writer, n, value, input.empty() ? 0 : input[n % input.size()]);
        ++n;
      }
    };
  }

  void perform(plan::result& outcome) const {
    if (read) outcome.seen = read();
    if (write) write(outcome.seen);
  }
};

class executor {
 public:
  executor(const plan::program& run, const std::vector<kernel>& blends, const error_log& errors)
      : m_program{run},
        m_blends{blends},
        m_objects(run.objects.size()),
        m_events(run.steps.size()),
        m_sources(run.steps.size()),
        m_results(run.steps.size()) {
    for (const kernel& blend : blends) {
      const device owner = blend.get_context().get_devices().front();
      m_queues.emplace_back(owner, errors.collector());
      m_queues.emplace_back(owner, errors.collector(), property::queue::enable_profiling{});
      m_queues.emplace_back(owner, errors.collector(), property::queue::in_order{});
    }
    m_latest.resize(m_queues.size());
  }

  std::vector<plan::result> run() {
    for (std::size_t index = 0; index < m_program.steps.size(); ++index) take(index);
    for (const queue& each : m_queues) each.wait_and_throw();
    find_failed_commands();
    EXPECT_EQ(m_early_starts, 0) << "host tasks started before their predecessors had completed";
    return m_results;
  }

 private:
  struct live_object {
    plan::bytes host;
    std::optional<buffer<byte>> data;
    byte* pointer = nullptr;
  };

  void take(std::size_t index) {
    const plan::step& next = m_program.steps[index];
    switch (next.what) {
      case action::create: return create(next);
      case action::destroy: return destroy(next, m_results[index]);
      case action::host_access: return access_from_host(index);
      case action::release: return release(next.subject);
      case action::wait:
        for (const queue& each : m_queues) each.wait();
        return;
      default:
        m_events[index] = m_queues[next.queue].submit([&](handler& group) { describe(index, group); });
        m_latest[next.queue] = m_events[index];
    }
  }

  queue& queue_for(const plan::object& made) { return m_queues[made.device * plan::queues_per_device]; }

  void create(const plan::step& next) {
    const plan::object& made = m_program.objects[next.subject];
    live_object& live = m_objects[next.subject];
    live.host = plan::noise(next.salt, made.size);
    if (made.kind == plan::storage::blank_buffer) live.data.emplace(range{made.size});
    if (made.kind == plan::storage::copied_buffer) live.data.emplace(live.host.begin(), live.host.end());
    if (made.kind == plan::storage::borrowing_buffer) live.data.emplace(live.host.data(), range{made.size});
    if (made.kind != plan::storage::usm) return;
    const bool shared = next.salt % 2 == 0 && queue_for(made).get_device().has(aspect::usm_shared_allocations);
    live.pointer = malloc<byte>(made.size, queue_for(made), shared ? usm::alloc::shared : usm::alloc::device);
  }

  void destroy(const plan::step& next, plan::result& outcome) {
    live_object& live = m_objects[next.subject];
    if (live.pointer != nullptr) free(live.pointer, queue_for(m_program.objects[next.subject]));
    live.data.reset();
    outcome.seen = live.host;
  }

  [[nodiscard]] bool is_usm(const plan::part& box) const { return m_objects[box.object].pointer != nullptr; }
  byte* pointer_to(const plan::part& box) { return m_objects[box.object].pointer + box.start + box.offset[2]; }

  /// A fresh sub-buffer each time, cut either before or after the change of shape.
  template <typename T, int Dimensions>
  buffer<T, Dimensions> view_of(const plan::part& box) {
    buffer<byte>& root = *m_objects[box.object].data;
    const auto extent = trailing<range<Dimensions>>(box.extent, sizeof(T));
    const std::size_t size = plan::volume(box.extent);
    if (size == root.size()) return root.reinterpret<T, Dimensions>(extent);
    const std::size_t slab = size / extent[0];
    if (root.size() % slab != 0 || box.start % slab != 0 || box.placeholder) {
      return buffer<byte>{root, id{box.start}, range{size}}.reinterpret<T, Dimensions>(extent);
    }
    range<Dimensions> all = extent;
    all[0] = root.size() / slab;
    id<Dimensions> corner;
    corner[0] = box.start / slab;
    auto parent = root.reinterpret<T, Dimensions>(all);
    return {parent, corner, extent};
  }

  template <access_mode Mode, target Target = target::device, typename T = byte, typename Use>
  void with_accessor(handler& group, const plan::part& box, const property_list& properties, Use use) {
    with_dimensions(box, [&](auto dimensions) {
      using made = accessor<T, dimensions(), Mode, Target>;
      auto view = view_of<T, dimensions()>(box);
      const auto size = trailing<range<dimensions()>>(box.size, sizeof(T));
      const auto offset = trailing<id<dimensions()>>(box.offset, sizeof(T));
      const made access =
          box.placeholder ? made{view, size, offset, properties} : made{view, group, size, offset, properties};
      if (box.placeholder) group.require(access);
      use(access);
    });
  }

  template <access_mode Mode, typename Use>
  void with_host_accessor(const plan::part& box, const property_list& properties, Use use) {
    with_dimensions(box, [&](auto dimensions) {
      auto view = view_of<byte, dimensions()>(box);
      use(host_accessor<byte, dimensions(), Mode>{view, trailing<range<dimensions()>>(box.size),
                                                  trailing<id<dimensions()>>(box.offset), properties});
    });
  }

  void describe(std::size_t index, handler& group) {
    const plan::step& next = m_program.steps[index];
    for (const std::size_t earlier : next.after) group.depends_on(m_events[earlier]);
    if (next.what == action::kernel) return describe_kernel(next, group);
    if (next.what == action::host_task) return describe_host_task(index, group);
    if (next.what == action::fill) return describe_fill(next, group);

    const plan::part& box = next.from ? *next.from : *next.to;
    const std::size_t count = plan::volume(box.size);
    if (next.what == action::copy_in) m_sources[index] = plan::noise(next.salt, count);
    if (next.what == action::copy_out) m_results[index].seen.resize(count);
    const byte* source = m_sources[index].data();
    byte* destination = m_results[index].seen.data();
    if (is_usm(box)) {
      return group.memcpy(next.to ? pointer_to(*next.to) : destination, next.from ? pointer_to(box) : source, count);
    }
    const auto copy_to = [&](const auto& from) {
      with_accessor<access_mode::write>(group, *next.to, overwriting(next), [&](auto& to) { group.copy(from, to); });
    };
    if (!next.from) return copy_to(source);
    with_accessor<access_mode::read>(group, box, {}, [&](const auto& from) {
      if (next.to) return copy_to(from);
      group.copy(from, destination);
    });
  }

  /// A copy or a fill overwrites its range, whether or not it says so.
  static property_list overwriting(const plan::step& next) {
    return next.salt % 2 == 0 ? property_list{no_init} : property_list{};
  }

  void describe_kernel(const plan::step& next, handler& group) {
    const auto set_pointer = [&](int at, const plan::part& box) {
      group.set_arg(at, m_objects[box.object].pointer + box.start);
    };
    if (!next.from) {
      group.set_arg(0, nullptr);
    } else if (is_usm(*next.from)) {
      set_pointer(0, *next.from);
    } else {
      with_accessor<access_mode::read>(group, *next.from, {}, [&](const auto& from) { group.set_arg(0, from); });
    }
    if (is_usm(*next.to)) {
      set_pointer(1, *next.to);
    } else {
      with_write_mode(next, [&](auto mode, const property_list& properties) {
        with_accessor<mode()>(group, *next.to, properties, [&](const auto& to) { group.set_arg(1, to); });
      });
    }
    group.set_arg(2, kernel_box(next.from.value_or(*next.to)));
    group.set_arg(3, kernel_box(*next.to));
    group.set_arg(4, next.mode);
    group.set_arg(5, next.salt);
    with_dimensions(*next.to, [&](auto dimensions) {
      group.parallel_for(trailing<range<dimensions()>>(next.to->size), m_blends[next.queue / plan::queues_per_device]);
    });
  }

  void describe_host_task(std::size_t index, handler& group) {
    const plan::step& next = m_program.steps[index];
    host_work work;
    if (next.from) {
      with_accessor<access_mode::read, target::host_task>(group, *next.from, {},
                                                          [&](const auto& from) { work.read_through(from); });
    }
    if (next.to) {
      with_write_mode(next, [&](auto mode, const property_list& properties) {
        with_accessor<mode(), target::host_task>(group, *next.to, properties,
                                                 [&](const auto& to) { work.write_through(to, next); });
      });
    }
    std::vector<event> predecessors;
    if (plan::is_in_order(next.queue)) predecessors.push_back(m_latest[next.queue]);
    for (const std::size_t earlier : next.after) predecessors.push_back(m_events[earlier]);
    group.host_task([this, index, work, predecessors, pass = next.held ? m_gates[index].waiter() : [] {}] {
      if (!std::all_of(predecessors.begin(), predecessors.end(), is_complete)) ++m_early_starts;
      pass();
      work.perform(m_results[index]);
      if (m_program.steps[index].throws) throw std::runtime_error{injected};
    });
  }

  template <typename Pattern>
  static Pattern pattern_of(const plan::step& next) {
    Pattern pattern{};
    std::copy_n(plan::noise(next.salt, sizeof pattern).begin(), sizeof pattern, reinterpret_cast<byte*>(&pattern));
    return pattern;
  }

  template <std::size_t... Widths>
  void fill_usm(const plan::step& next, handler& group) {
    const std::size_t count = next.to->size[2] / next.width;
    ((next.width == Widths ? group.fill(pointer_to(*next.to), pattern_of<std::array<byte, Widths>>(next), count)
                           : void()),
     ...);
  }

  template <typename T>
  void fill_buffer(const plan::step& next, handler& group) {
    with_accessor<access_mode::write, target::device, T>(group, *next.to, overwriting(next),
                                                         [&](const auto& to) { group.fill(to, pattern_of<T>(next)); });
  }

  void describe_fill(const plan::step& next, handler& group) {
    if (is_usm(*next.to)) return fill_usm<1, 2, 3, 4, 12>(next, group);
    if (next.width == 1) return fill_buffer<byte>(next, group);
    fill_buffer<word>(next, group);
  }

  /// One that is held does its work last of all, when a command that overtook it would have left its mark.
  void access_from_host(std::size_t index) {
    const plan::step& next = m_program.steps[index];
    host_work& work = m_accesses[index];
    try {
      if (next.from) {
        with_host_accessor<access_mode::read>(*next.from, {}, [&](const auto& from) { work.read_through(from); });
      } else {
        with_write_mode(next, [&](auto mode, const property_list& properties) {
          with_host_accessor<mode()>(*next.to, properties, [&](const auto& to) { work.write_through(to, next); });
        });
      }
    } catch (const exception& failure) {
      EXPECT_EQ(failure.code(), errc::dependency_failed) << failure.what();
      EXPECT_TRUE(mentions(failure.what(), {injected}));
      m_results[index].failed = true;
    }
    if (!next.held) release(index);
  }

  void release(std::size_t index) {
    // Gives a command that wrongly ignores the hold the time to run.
    if (m_program.steps[index].held) static_cast<void>(m_latest[m_program.steps[index].queue].wait_for(200us));
    m_gates.erase(index);
    if (const auto access = m_accesses.extract(index)) access.mapped().perform(m_results[index]);
  }

  /// A command has failed if a task that depends on it does not run.
  void find_failed_commands() {
    queue probes{m_queues.front().get_device(), [](const exception_list& /*expected*/) {}};
    for (std::size_t index = 0; index < m_events.size(); ++index) {
      if (!m_program.steps[index].is_command()) continue;
      m_results[index].failed = true;
      on_host(probes, [this, index] { m_results[index].failed = false; }, {m_events[index]});
    }
    probes.wait_and_throw();
  }

  const plan::program& m_program;
  const std::vector<kernel>& m_blends;
  std::vector<queue> m_queues;
  /// Each queue's last command.
  std::vector<event> m_latest;
  std::vector<live_object> m_objects;
  // By step.
  std::vector<event> m_events;
  std::vector<plan::bytes> m_sources;
  std::vector<plan::result> m_results;
  std::map<std::size_t, gate> m_gates;
  std::map<std::size_t, host_work> m_accesses;
  std::atomic<int> m_early_starts = 0;
};

void check_errors(const std::vector<error>& errors, const plan::verdict& expected) {
  EXPECT_GE(errors.size(), expected.failed_commands + expected.surely_lost);
  EXPECT_LE(errors.size(), expected.failed_commands + expected.perhaps_lost);
  for (const error& each : errors) {
    ASSERT_TRUE(each.code == errc::success || each.code == errc::dependency_failed) << each.text;
    ASSERT_TRUE(mentions(each.text, {injected}));
  }
}

/// Runs `threads` programs at a time, which share nothing but the process's sessions.
void check_random_graphs(std::size_t devices, bool failures, std::size_t threads = 1) {
  std::vector<kernel> blends;
  plan::options wanted{devices, 128, failures};
  for (const device& each : device::get_devices()) {
    if (blends.size() == devices) break;
    blends.push_back(common_kernel(queue{each}, "blend"));
    wanted.alignment = std::max<std::size_t>(wanted.alignment, each.get_info<info::device::mem_base_addr_align>() / 8);
  }
  const std::size_t first = setting("CLMUX_TEST_SEED", 1000 * devices + 100 * threads + (failures ? 10000 : 0));
  const std::size_t end = first + setting("CLMUX_TEST_GRAPHS", 40);
  std::atomic<std::size_t> next_seed = first;
  std::atomic<std::size_t> compared = 0;
  const auto work = [&](std::size_t /*thread*/) {
    for (std::size_t seed = next_seed++; seed < end && !testing::Test::HasFailure(); seed = next_seed++) {
      const under_watch note{"CLMUX_TEST_SEED=" + std::to_string(seed) + " CLMUX_TEST_GRAPHS=1"};
      error_log errors;
      const plan::program run = plan::generate(seed, wanted);
      std::vector<plan::result> results;
      ASSERT_NO_THROW(results = executor(run, blends, errors).run());
      const plan::verdict verdict = plan::judge(run, results);
      const std::vector<error> reported = errors.take();
      ASSERT_TRUE(verdict.fault.empty()) << verdict.fault << (reported.empty() ? "" : "\n" + reported.back().text);
      check_errors(reported, verdict);
      compared += verdict.bytes_compared;
    }
  };
  run_in_threads(threads, work);
  if (testing::Test::HasFailure()) return;
  EXPECT_GT(compared, 0U);
  EXPECT_TRUE(workers_become_empty());
}

TEST(random_graphs, agree_with_a_sequential_model) { check_random_graphs(1, false); }

TEST(random_graphs, agree_with_a_sequential_model_when_host_tasks_fail) { check_random_graphs(1, true); }

TEST(random_graphs, agree_with_a_sequential_model_on_two_devices) {
  if (device::get_devices().size() < 2) GTEST_SKIP() << "there is only one device";
  check_random_graphs(2, false);
}

TEST(random_graphs, agree_with_a_sequential_model_on_two_devices_when_host_tasks_fail) {
  if (device::get_devices().size() < 2) GTEST_SKIP() << "there is only one device";
  check_random_graphs(2, true);
}

TEST(random_graphs, agree_with_a_sequential_model_when_four_threads_run_them_at_once) {
  check_random_graphs(std::min<std::size_t>(device::get_devices().size(), 2), true, 4);
}

}  // namespace
}  // namespace clmux::test
