// A client that moves. Each line of its input is a step, which it answers with "right", "wrong" or an error.

#include <atomic>
#include <iostream>
#include <map>
#include <thread>

#include "tests/support/graphs/graph_runner.hpp"

namespace clmux::test {
namespace {

constexpr const char* moving_source = R"(
kernel void advance(global uint* data, uint term) { data[get_global_id(0)] = data[get_global_id(0)] * 3 + term; }
kernel void lacking(global uint* data, uint term) { data[get_global_id(0)] = data[get_global_id(0)] * 3 + term; }
kernel void look_up(global uint* data, global const uint* table) { data[0] = table[2]; }
kernel void follow(ulong address) { ++*(global uint*)address; }
kernel void walk(ulong first, uint count) {
  for (global ulong* at = (global ulong*)first; count-- != 0; at = (global ulong*)at[0]) ++at[1];
}
kernel void await_flag(volatile global uint* flags) { flags[1] += 1; while (flags[0] == 0) {} }
)";
constexpr const char* printing_source = R"(kernel void speak(global uint* data, uint n) { printf("said %u\n", n); })";
constexpr const char* counting_source =
    "uint total; kernel void count(global uint* data, uint n) { data[0] = total += n; }";

class mover {
 public:
  bool take(const std::string& step) {
    static const std::map<std::string, bool (mover::*)()> steps{
        {"advance", &mover::advance}, {"submit", &mover::submit},   {"finish", &mover::finish},
        {"lacking", &mover::lacking}, {"stream", &mover::stream},   {"replay", &mover::replay},
        {"hold", &mover::hold},       {"release", &mover::release}, {"lease", &mover::lease},
        {"unlease", &mover::unlease}, {"publish", &mover::publish}, {"open", &mover::open},
        {"drop", &mover::drop},       {"speak", &mover::speak},     {"count", &mover::count},
        {"busy", &mover::busy},       {"follow", &mover::follow},   {"link", &mover::link},
        {"walk", &mover::walk},       {"unlink", &mover::unlink},   {"enqueue", &mover::enqueue}};
    return (this->*steps.at(step))();
  }

 private:
  void next(const kernel& code) {
    launch(m_queue, code, m_data, ++m_term);
    m_expected = advanced(std::move(m_expected), m_term);
  }

  /// It leaves the result on the device alone, where it was.
  bool advance() {
    next(m_advance);
    m_queue.wait_and_throw();
    return true;
  }

  /// The launch that needs a move has a buffer of its own, so that its failure spoils no other.
  bool submit() {
    m_small = buffer_of({1});
    launch(m_queue, m_lacking, *m_small, word{4});
    next(m_advance);
    return true;
  }

  bool enqueue() {
    for (int count = 0; count < 3; ++count) next(m_advance);
    return true;
  }

  bool finish() {
    m_queue.wait_and_throw();
    const auto small = std::exchange(m_small, std::nullopt);
    return contents(m_data) == m_expected && (!small || contents(*small) == words{7});
  }

  bool lacking() { return submit() && finish(); }

  /// A command that is lost or repeated changes the result.
  bool stream() {
    words expected = counting(64);
    buffer<word> chain = buffer_of(expected);
    for (word term = 0; term < 3000; ++term) {
      launch(m_queue, term == 1500 ? m_lacking : m_advance, chain, term);
      expected = advanced(std::move(expected), term);
      if (term % 200 == 0) next(m_advance);
    }
    return finish() && contents(chain) == expected;
  }

  bool replay() {
    command_graph graph{m_queue, {property::graph::assume_buffer_outlives_graph{}}};
    graph.begin_recording(m_queue);
    for (const kernel* code : {&m_advance, &m_lacking, &m_advance}) launch(m_queue, *code, m_data, word{9});
    graph.end_recording();
    const auto recorded = graph.finalize();
    for (int run = 0; run < 2; ++run) m_queue.ext_oneapi_graph(recorded);
    for (int launches = 0; launches < 6; ++launches) m_expected = advanced(std::move(m_expected), 9);
    return finish();
  }

  /// Starts a kernel that runs until `release`. Only for a device that runs in place.
  bool hold() {
    m_flags = malloc_shared<word>(2, m_queue);
    m_flags[0] = m_flags[1] = 0;
    m_queue.submit([&](handler& group) {
      group.set_args(m_flags);
      group.parallel_for(range{1}, m_code.get_kernel("await_flag"));
    });
    while (std::atomic_ref{m_flags[1]}.load() == 0) std::this_thread::yield();
    return true;
  }

  bool release() {
    std::atomic_ref{m_flags[0]}.store(1);
    return finish() && m_flags[1] == 1;
  }

  /// Its kernel is given only an address. Only for a device that runs in place.
  bool follow() {
    if (m_followed == nullptr) m_followed = new (malloc_shared<word>(1, m_queue)) word{};
    const word before = *m_followed;
    m_queue.single_task(m_code.get_kernel("follow"), reinterpret_cast<std::uint64_t>(m_followed)).wait_and_throw();
    return *m_followed == before + 1;
  }

  /// Makes a list whose links are an address and a count, each in an allocation of its own.
  bool link() {
    m_links = {malloc_shared<std::uint64_t>(2, m_queue), malloc_device<std::uint64_t>(2, m_queue),
               malloc_device<std::uint64_t>(std::size_t{1} << 20, m_queue), malloc_host<std::uint64_t>(2, m_queue)};
    m_walks = 0;
    for (std::size_t index = 0; index < m_links.size(); ++index) {
      const std::array first{reinterpret_cast<std::uint64_t>(m_links[(index + 1) % m_links.size()]), m_walks};
      m_queue.copy(first.data(), m_links[index], first.size()).wait_and_throw();
    }
    return walk();
  }

  /// Its kernel is given only an address.
  bool walk() {
    const auto first = reinterpret_cast<std::uint64_t>(m_links.front());
    m_queue.single_task(m_code.get_kernel("walk"), first, static_cast<word>(m_links.size())).wait_and_throw();
    ++m_walks;
    return m_links.front()[1] == m_walks && std::ranges::all_of(m_links, [&](const std::uint64_t* each) {
             std::uint64_t count = 0;
             m_queue.copy(each + 1, &count, 1).wait_and_throw();
             return count == m_walks;
           });
  }

  bool unlink() {
    for (std::uint64_t* each : std::exchange(m_links, {})) free(each, m_queue);
    return true;
  }

  bool lease() {
    m_lease.emplace(m_queue);
    return true;
  }

  bool unlease() {
    m_lease.reset();
    return true;
  }

  bool publish() {
    const words table{5, 6, 7};
    m_table = clmux::publish(m_queue.get_context(), "table", table.data(), table.size());
    return true;
  }

  bool open() {
    auto table = open_published<word>(m_queue.get_context(), "table");
    if (!table) return false;
    buffer<word> found = buffer_of({0});
    m_queue.submit([&](handler& group) {
      group.set_args(accessor{found, group}, accessor{*table, group, read_only});
      group.parallel_for(range{1}, m_code.get_kernel("look_up"));
    });
    return contents(found) == words{7};
  }

  bool drop() {
    m_table.reset();
    return true;
  }

  /// Prints just before it moves, and just after.
  bool speak() {
    const kernel say = build_source(m_queue.get_context(), printing_source).get_kernel("speak");
    buffer<word> order = buffer_of({0});
    launch(m_queue, say, order, word{1});
    launch(m_queue, m_lacking, order, word{0});
    launch(m_queue, say, order, word{2});
    return finish();
  }

  bool count() {
    if (!m_count) m_count = build_source(m_queue.get_context(), counting_source, "-cl-std=CL2.0").get_kernel("count");
    buffer<word> total = buffer_of({0});
    for (int launches = 0; launches < 2; ++launches) launch(m_queue, *m_count, total, word{1});
    m_queue.wait_and_throw();
    return contents(total) == words{m_counted += 2};
  }

  /// Moves while other threads run random graphs, which make and free buffers, and while one builds.
  bool busy() {
    const kernel blend = common_kernel(m_queue, "blend");
    std::atomic<std::uint64_t> seed = 0;
    std::atomic<bool> has_moved = false;
    std::atomic<bool> is_right = true;
    const auto run_graphs = [&] {
      for (int rounds_after = 0; rounds_after < 2; rounds_after += has_moved ? 1 : 0) {
        const graph_runner::report ran = graph_runner{{blend}}.run(++seed, false);
        for (const error& each : ran.foreign_errors) std::cerr << each.text << '\n';
        std::cerr << ran.fault;
        if (!ran.fault.empty() || !ran.foreign_errors.empty()) is_right = false;
      }
    };
    const auto build = [&] {
      while (!has_moved) static_cast<void>(build_source(m_queue.get_context(), moving_source));
    };
    std::array others{std::async(std::launch::async, run_graphs), std::async(std::launch::async, run_graphs),
                      std::async(std::launch::async, build)};
    while (seed < 4) std::this_thread::yield();
    const bool moved_right = lacking();
    has_moved = true;
    for (std::future<void>& each : others) each.get();
    return moved_right && is_right;
  }

  queue m_queue{[](const exception_list& errors) { std::rethrow_exception(*errors.begin()); }};
  kernel_bundle<bundle_state::executable> m_code = build_source(m_queue.get_context(), moving_source);
  kernel m_advance = m_code.get_kernel("advance");
  kernel m_lacking = m_code.get_kernel("lacking");
  /// 4 MiB.
  words m_expected = counting(std::size_t{1} << 20);
  buffer<word> m_data = buffer_of(m_expected);
  word m_term = 0;
  std::optional<buffer<word>> m_small;
  std::optional<buffer<const word>> m_table;
  std::optional<board_lease> m_lease;
  word* m_flags = nullptr;
  word* m_followed = nullptr;
  std::vector<std::uint64_t*> m_links;
  std::uint64_t m_walks = 0;
  std::optional<kernel> m_count;
  word m_counted = 0;
};

}  // namespace

void take_steps() {
  mover client;
  for (std::string step; std::getline(std::cin, step);) {
    try {
      const bool is_right = client.take(step);
      std::cout << (is_right ? "right" : "wrong") << std::endl;
    } catch (const exception& failure) {
      std::cout << "error " << failure.code().value() << ' ' << failure.what() << std::endl;
    }
  }
}

}  // namespace clmux::test

int main() try { clmux::test::take_steps(); } catch (const clmux::exception& failure) {
  std::cout << failure.what() << std::endl;
  return 1;
}
