// Runs the library's tests against one real daemon.
//
//   library_test [--memory=discrete|mixed] [--completion=POLICY] [GoogleTest's options]
//
// `mixed` forces only the second device onto the discrete path. These variables are read:
//   CLMUX_TRANSPORT        the carrier, as for any program
//   CLMUX_TEST_PROCESSES   how many processes poll their queues at once
//   CLMUX_TEST_SEED        the first random graph
//   CLMUX_TEST_GRAPHS      how many random graphs each test runs
//   CLMUX_TEST_STOPPED     the seconds for which a client stays stopped
//   CLMUX_TEST_DEADLINE    the seconds after which a test counts as hung

#include <sys/resource.h>
#include <unistd.h>

#include <iostream>
#include <set>
#include <thread>

#include <nlohmann/json.hpp>

#include "tests/integration/library/fixture.hpp"

namespace clmux::test {
namespace {

struct run_settings {
  std::string memory;
  std::string completion;
};

run_settings settings;
daemon* running_daemon = nullptr;

std::mutex notes_mutex;
std::set<std::string> notes;

std::string configuration() {
  const std::string discrete = "memory = \"discrete\"\n";
  const std::string completion = settings.completion.empty() ? "" : "completion = \"" + settings.completion + "\"\n";
  if (settings.memory == "mixed") {
    return "[[device]]\nmatch = \"0\"\n" + completion + "[[device]]\nmatch = \"1\"\n" + completion + discrete;
  }
  const std::string keys = completion + (forced_discrete() ? discrete : "");
  return keys.empty() ? "" : "[[device]]\n" + keys;
}

bool read_option(std::string_view option) {
  constexpr std::string_view completion = "--completion=";
  if (option == "--memory=discrete" || option == "--memory=mixed") {
    settings.memory = option.substr(option.find('=') + 1);
  } else if (option.starts_with(completion)) {
    settings.completion = option.substr(completion.size());
  } else {
    return false;
  }
  return true;
}

/// Ends the run when a test hangs, since a thread that is stuck in the library cannot be recalled.
class watchdog : public testing::EmptyTestEventListener {
 public:
  void OnTestStart(const testing::TestInfo& test) override {
    m_ended = {};
    m_thread = std::thread{[ended = m_ended.get_future(), name = test.name()] {
      const std::chrono::seconds limit{setting("CLMUX_TEST_DEADLINE", 240)};
      if (ended.wait_for(limit) == std::future_status::ready) return;
      std::cerr << "the daemon's log:\n" << shared_daemon().log() << "[  HUNG    ] " << name << '\n';
      const std::lock_guard lock{notes_mutex};
      for (const std::string& note : notes) std::cerr << note << '\n';
      std::_Exit(EXIT_FAILURE);
    }};
  }

  void OnTestEnd(const testing::TestInfo& /*test*/) override {
    m_ended.set_value();
    m_thread.join();
  }

 private:
  std::promise<void> m_ended;
  std::thread m_thread;
};

/// Each child costs the test three descriptors.
void allow_many_children() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

std::vector<nlohmann::json> sessions_of(pid_t client, const daemon& server) {
  const nlohmann::json status = server.status();
  std::vector<nlohmann::json> found;
  for (const auto& session : status.at("sessions")) {
    if (session.at("pid") == client) found.push_back(session);
  }
  return found;
}

template <typename List>
std::uint64_t total(const List& entries, const std::string& field) {
  std::uint64_t sum = 0;
  for (const nlohmann::json& entry : entries) sum += entry.at(field).get<std::uint64_t>();
  return sum;
}

int run_tests() {
  for (const char* name : {"CLMUX_DEVICE", "CLMUX_DOMAIN"}) ::unsetenv(name);
  allow_many_children();
  const auto server = private_daemon();
  running_daemon = server.get();
  ::setenv("CLMUX_DIR", server->dir().c_str(), 1);
  // Or one test's crash would keep the later tests' processes apart.
  const changed_limit no_suspects{"suspect_time", "off"};
  testing::UnitTest::GetInstance()->listeners().Append(new watchdog);
  const int status = RUN_ALL_TESTS();
  if (status != 0) std::cerr << "the daemon's log:\n" << server->log();
  return status;
}

}  // namespace

daemon& shared_daemon() { return *running_daemon; }

std::unique_ptr<daemon> private_daemon(environment changes, const std::string& more_settings) {
  changes.try_emplace("POCL_DEVICES", "pthread pthread");
  // A long kernel must leave a thread for others, even on one core.
  changes.try_emplace("POCL_MAX_PTHREAD_COUNT", "3");
  // Otherwise each new range costs a compilation.
  changes.try_emplace("POCL_WORK_GROUP_SPECIALIZATION", "0");
  return std::make_unique<daemon>(configuration() + more_settings, std::move(changes));
}

bool forced_discrete() { return settings.memory == "discrete"; }

std::size_t setting(const char* name, std::size_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoul(text);
}

std::uint64_t session_total(const std::string& field, pid_t client) {
  return total(sessions_of(client, shared_daemon()), field);
}

std::uint64_t worker_total(const std::string& field) { return total(shared_daemon().status().at("workers"), field); }

std::size_t session_count(pid_t client) { return sessions_of(client, shared_daemon()).size(); }

pid_t worker_of(pid_t client, const daemon& server) {
  nlohmann::json sessions = sessions_of(client, server);
  std::stable_sort(sessions.begin(), sessions.end(),
                   [](const auto& left, const auto& right) { return left.at("device") < right.at("device"); });
  return sessions.at(0).at("worker_pid");
}

testing::AssertionResult workers_become_empty() {
  nlohmann::json status;
  const auto empty = [&] {
    status = shared_daemon().status();
    const auto& workers = status.at("workers");
    return total(workers, "buffers") == 0 && total(workers, "events") == 0 &&
           std::all_of(workers.begin(), workers.end(), [](const auto& worker) { return worker.at("responding"); });
  };
  return eventually(empty) ? testing::AssertionSuccess() : testing::AssertionFailure() << status.dump(2);
}

process start_client(std::vector<std::string> steps, const environment& changes) {
  steps.insert(steps.begin(), test_path("library_client"));
  return process{std::move(steps), changes};
}

std::string error_line(errc code) { return "error " + std::to_string(static_cast<int>(code)) + " "; }

std::string output_of(std::vector<std::string> steps, const environment& changes, const std::string& input) {
  process client = start_client(std::move(steps), changes);
  client.write(input);
  EXPECT_EQ(client.wait(), 0) << client.errors();
  return client.output();
}

std::string rounds_line(duration length) { return std::to_string(rounds_for(length)) + "\n"; }

testing::AssertionResult leaves_nothing(pid_t client) {
  if (!eventually([&] { return session_count(client) == 0; }))
    return testing::AssertionFailure() << "its session stays";
  return workers_become_empty();
}

changed_limit::changed_limit(std::string key, const std::string& value, std::vector<std::string> target)
    : m_key{std::move(key)}, m_target{std::move(target)} {
  set(value);
}

changed_limit::~changed_limit() { set("default"); }

void changed_limit::set(const std::string& value) const {
  std::vector<std::string> command{product_path("clmuxctl"), "limit", m_key + "=" + value};
  command.insert(command.end(), m_target.begin(), m_target.end());
  const outcome answer = run(std::move(command));
  EXPECT_EQ(answer.status, 0) << answer.errors;
}

under_watch::under_watch(const std::string& note) : m_trace{__FILE__, __LINE__, note}, m_note{note} {
  const std::lock_guard lock{notes_mutex};
  notes.insert(m_note);
}

under_watch::~under_watch() {
  const std::lock_guard lock{notes_mutex};
  notes.erase(m_note);
}

void run_in_threads(std::size_t count, const std::function<void(std::size_t)>& work) {
  std::vector<std::future<void>> threads(count);
  for (std::size_t index = 0; index < count; ++index) threads[index] = std::async(std::launch::async, work, index);
  for (auto& thread : threads) thread.get();
}

std::uint64_t rounds_for(duration length) {
  static const std::uint64_t per_millisecond = [] {
    queue timer{device::get_devices().at(0)};
    const kernel spin = spin_kernel(timer);
    buffer<word> data = buffer_of({1});
    const auto milliseconds_of = [&](std::uint64_t rounds) {
      const std::uint64_t start = monotonic_now();
      launch(timer, spin, data, rounds).wait();
      return (monotonic_now() - start) / 1'000'000;
    };
    for (std::uint64_t rounds = 1 << 16;; rounds *= 4) {
      // The lesser of two, since a first launch or a busy machine adds to the time.
      const std::uint64_t taken = std::min(milliseconds_of(rounds), milliseconds_of(rounds));
      if (taken >= 20) return rounds / taken;
    }
  }();
  return per_millisecond * static_cast<std::uint64_t>(length.count());
}

library_test::library_test()
    : target{device::get_devices().at(0)},
      q{make_queue()},
      advance{common_kernel(q, "advance")},
      add{advance.get_kernel_bundle().get_kernel("add")},
      spin{spin_kernel(q)} {}

library_test::~library_test() {
  const std::vector<error> left = take_errors();
  if (!left.empty()) ADD_FAILURE() << left.size() << " unexpected asynchronous errors, the first: " << left[0].text;
}

queue library_test::make_queue(const property_list& properties) const {
  return queue{target, errors.collector(), properties};
}

std::vector<error> library_test::take_errors() {
  q.wait_and_throw();
  return errors.take();
}

testing::AssertionResult library_test::reported(const std::string& cause, std::size_t thrown, std::size_t skipped) {
  std::size_t own = 0;
  std::size_t dependent = 0;
  for (const error& each : take_errors()) {
    if (each.code == errc::success && each.text == cause) {
      ++own;
    } else if (each.code == errc::dependency_failed && mentions(each.text, {cause})) {
      ++dependent;
    } else {
      return testing::AssertionFailure() << "an error with code " << static_cast<int>(each.code) << ": " << each.text;
    }
  }
  if (own == thrown && dependent == skipped) return testing::AssertionSuccess();
  return testing::AssertionFailure() << own << " thrown and " << dependent << " skipped";
}

event library_test::fail_writing(buffer<word>& data, const std::string& cause, const std::vector<event>& after) {
  return q.submit([&](handler& group) {
    group.depends_on(after);
    group.host_task([view = accessor{data, group, read_write_host_task}, cause] {
      view[0] = 0xbad;
      throw std::runtime_error{cause};
    });
  });
}

}  // namespace clmux::test

int main(int count, char** arguments) {
  testing::InitGoogleTest(&count, arguments);
  for (int at = 1; at < count; ++at) {
    if (clmux::test::read_option(arguments[at])) continue;
    std::cerr << "unknown option " << arguments[at] << ": use --memory=discrete|mixed or --completion=POLICY\n";
    return EXIT_FAILURE;
  }
  return clmux::test::run_tests();
}
