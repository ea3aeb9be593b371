#pragma once

#include <gtest/gtest.h>

#include "tests/integration/library/workload.hpp"
#include "tests/support/daemon.hpp"
#include "tests/support/mentions.hpp"
#include "tests/support/throws.hpp"

namespace clmux::test {

using namespace std::chrono_literals;

/// How long a test watches a command that must not end. No correct library can fail for want of time here.
inline constexpr duration glance = 30ms;

/// The daemon of this run, which `$CLMUX_DIR` names. With PoCL it has two devices.
daemon& shared_daemon();
/// Another daemon with this run's settings.
std::unique_ptr<daemon> private_daemon(environment changes = {}, const std::string& more_settings = {});
/// Whether this run's settings force the first device onto the discrete path.
bool forced_discrete();

/// The value of an environment variable.
std::size_t setting(const char* name, std::size_t otherwise);

// Figures from the daemon's status.
std::uint64_t session_total(const std::string& field, pid_t client);
std::uint64_t worker_total(const std::string& field);
std::size_t session_count(pid_t client);
/// For the first device on which it has a session.
pid_t worker_of(pid_t client, const daemon& server = shared_daemon());
/// Whether the workers come to hold no buffer and no command, for any client.
testing::AssertionResult workers_become_empty();

/// Starts the client program on a list of steps.
process start_client(std::vector<std::string> steps, const environment& changes = {});

/// All that a client prints, which must then exit cleanly.
std::string output_of(std::vector<std::string> steps, const environment& changes = {}, const std::string& input = {});
/// How a client's line about such an error starts.
std::string error_line(errc code);
/// The input for a step that runs a kernel of about that length.
std::string rounds_line(duration length);
/// Whether the daemon comes to hold nothing for a client that has gone.
testing::AssertionResult leaves_nothing(pid_t client);

/// Changes one of the shared daemon's limits while it lives.
class changed_limit {
 public:
  /// `target` is clmuxctl's, and by default the node.
  changed_limit(std::string key, const std::string& value, std::vector<std::string> target = {});
  ~changed_limit();

  static std::vector<std::string> of(pid_t client) { return {"--pid", std::to_string(client)}; }

 private:
  void set(const std::string& value) const;

  std::string m_key;
  std::vector<std::string> m_target;
};

/// Adds a note to this thread's failures, and to the report of a hang, while it lives.
class under_watch {
 public:
  explicit under_watch(const std::string& note);
  ~under_watch();

 private:
  testing::ScopedTrace m_trace;
  std::string m_note;
};

/// Calls `work` with 0 to `count - 1`, each on a thread of its own, and waits for them all.
void run_in_threads(std::size_t count, const std::function<void(std::size_t)>& work);

/// About how many rounds keep the kernel `spin` busy for that long.
std::uint64_t rounds_for(duration length);

/// A queue on the first device. An asynchronous error that the test does not take fails it.
class library_test : public testing::Test {
 public:
  library_test();
  ~library_test() override;

 protected:
  [[nodiscard]] queue make_queue(const property_list& properties = {}) const;
  /// Waits for `q`, and takes the errors so far.
  std::vector<error> take_errors();
  /// Whether the errors so far are `thrown` exceptions with this text, and `skipped` commands that name it.
  testing::AssertionResult reported(const std::string& cause, std::size_t thrown, std::size_t skipped);

  [[nodiscard]] bool in_place() const { return target.has(aspect::usm_atomic_shared_allocations); }
  /// Also under the CUDA back end, which keeps the device's memory through a crash too.
  [[nodiscard]] bool shares_addresses() const { return target.has(aspect::usm_shared_allocations); }
  /// The words between two origins that a sub-buffer may have.
  [[nodiscard]] std::size_t aligned_words() const { return target.get_info<info::device::mem_base_addr_align>() / 32; }

  /// A host task that fails, with write access to `data`.
  event fail_writing(buffer<word>& data, const std::string& cause, const std::vector<event>& after = {});

  error_log errors;
  device target;
  queue q;
  kernel advance;
  kernel add;
  kernel spin;
};

}  // namespace clmux::test
