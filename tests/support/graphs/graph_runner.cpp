#include "tests/support/graphs/graph_runner.hpp"

#include <algorithm>
#include <atomic>
#include <map>

#include "tests/support/graphs/graph_plan.hpp"

namespace clmux::test {
namespace {

using byte = std::uint8_t;
using plan::action;
using plan::write_mode;
using namespace std::chrono_literals;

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
  executor(const plan::program& run, const std::vector<kernel>& blends, std::vector<queue>& queues,
           const insister& insist)
      : m_program{run},
        m_blends{blends},
        m_queues{queues},
        m_insist{insist},
        m_latest(queues.size()),
        m_objects(run.objects.size()),
        m_events(run.steps.size()),
        m_sources(run.steps.size()),
        m_results(run.steps.size()) {}

  std::vector<plan::result> run() {
    for (std::size_t index = 0; index < m_program.steps.size(); ++index) take(index);
    for (const queue& each : m_queues) each.wait_and_throw();
    find_failed_commands();
    return m_results;
  }

  /// What host accessors threw.
  std::vector<error> thrown;
  /// How many host tasks started before their predecessors had completed.
  std::atomic<int> early_starts = 0;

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
        m_insist(
            [&] { m_events[index] = m_queues[next.queue].submit([&](handler& group) { describe(index, group); }); });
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
    m_insist([&] {
      live.pointer = malloc<byte>(made.size, queue_for(made), shared ? usm::alloc::shared : usm::alloc::device);
    });
    if (live.pointer == nullptr) throw std::runtime_error{"a USM allocation gave null"};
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
      if (!std::all_of(predecessors.begin(), predecessors.end(), is_complete)) ++early_starts;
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
    } catch (const exception& /*failure*/) {
      thrown.push_back(test::describe(std::current_exception()));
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
      m_insist([&] { on_host(probes, [this, index] { m_results[index].failed = false; }, {m_events[index]}); });
    }
    probes.wait_and_throw();
  }

  const plan::program& m_program;
  const std::vector<kernel>& m_blends;
  std::vector<queue>& m_queues;
  const insister& m_insist;
  /// Each queue's last command.
  std::vector<event> m_latest;
  std::vector<live_object> m_objects;
  // By step.
  std::vector<event> m_events;
  std::vector<plan::bytes> m_sources;
  std::vector<plan::result> m_results;
  std::map<std::size_t, gate> m_gates;
  std::map<std::size_t, host_work> m_accesses;
};

bool is_injected(const error& each) {
  return (each.code == errc::success || each.code == errc::dependency_failed) &&
         each.text.find(injected) != std::string::npos;
}

}  // namespace

graph_runner::graph_runner(std::vector<kernel> blends, insister insist)
    : m_blends{std::move(blends)}, m_insist{std::move(insist)} {
  for (const kernel& blend : m_blends) {
    const device owner = blend.get_context().get_devices().front();
    m_alignment = std::max<std::size_t>(m_alignment, owner.get_info<info::device::mem_base_addr_align>() / 8);
    m_queues.emplace_back(owner, m_errors.collector());
    m_queues.emplace_back(owner, m_errors.collector(), property::queue::enable_profiling{});
    m_queues.emplace_back(owner, m_errors.collector(), property::queue::in_order{});
  }
}

graph_runner::report graph_runner::run(std::uint64_t seed, bool failures, bool large) {
  const plan::program steps = plan::generate(seed, {m_blends.size(), m_alignment, failures, large});
  executor performer{steps, m_blends, m_queues, m_insist};
  const std::vector<plan::result> results = performer.run();

  report made{.foreign_errors = m_errors.take()};
  const std::size_t reported = made.foreign_errors.size();
  made.foreign_errors.insert(made.foreign_errors.end(), performer.thrown.begin(), performer.thrown.end());
  std::erase_if(made.foreign_errors, is_injected);

  const plan::verdict verdict = plan::judge(steps, results, !made.foreign_errors.empty());
  const std::size_t fewest = verdict.failed_commands + verdict.surely_lost;
  const std::size_t most = verdict.failed_commands + verdict.perhaps_lost;
  made.bytes_compared = verdict.bytes_compared;
  if (!verdict.fault.empty()) {
    made.fault = verdict.fault;
  } else if (performer.early_starts != 0) {
    made.fault = "a host task started before its predecessors had completed";
  } else if (reported < fewest || reported > most) {
    made.fault = "the queues reported " + std::to_string(reported) + " errors, and the model has " +
                 std::to_string(fewest) + " to " + std::to_string(most);
  }
  return made;
}

}  // namespace clmux::test
