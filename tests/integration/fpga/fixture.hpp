#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <gtest/gtest.h>
#include <clmux/clmux.hpp>

#include "tests/support/board/simulated_board.hpp"
#include "tests/support/daemon.hpp"
#include "tests/support/throws.hpp"

namespace clmux::test {

using namespace std::chrono_literals;
using texts = std::vector<std::string>;

/// For what must happen. A test that is still running after three of these ends the program.
inline constexpr duration deadline = 40s;

/// The kernels of most tests. Each `variant` is another image.
std::string board_image(int variant = 0);
/// Empty if the build had no compiler for it.
std::string spirv_module();

/// Launches `code(data, amount)` over the whole buffer.
event add(queue& q, const kernel& code, buffer<int>& data, int amount, const property_list& properties = {});
std::vector<int> contents(buffer<int>& data);

/// Integers in a device's own memory, zero at first.
class device_words {
 public:
  device_words(const queue& owner, std::size_t count, const property_list& properties = {});
  device_words(const device_words&) = delete;
  device_words& operator=(const device_words&) = delete;
  ~device_words() { clmux::free(m_data, m_owner); }

  [[nodiscard]] int* get() const { return m_data; }
  /// Follows no command.
  [[nodiscard]] std::vector<int> read();

 private:
  queue m_owner;
  std::size_t m_count;
  int* m_data;
};

/// A daemon of its own, and a queue on its device. An asynchronous error that the test does not take fails it.
class served : public testing::Test {
 public:
  served();
  ~served() override;

 protected:
  struct location_use {
    std::string name;
    std::uint64_t size = 0;
    std::uint64_t used = 0;
    bool operator==(const location_use&) const = default;
  };

  void TearDown() override;

  void serve(const std::string& config, const environment& changes);
  [[nodiscard]] queue make_queue(const property_list& properties = {}) const;
  /// Waits for the queue, and takes the errors so far.
  std::vector<exception> take_errors(const queue& from);
  /// This program again, as another client. Each step is a role of main.cpp, and prints a line.
  [[nodiscard]] process start_client(const texts& steps, const environment& changes = {}) const;

  /// Waits until a figure of the client's session, in the daemon's status, has this value.
  void await_session(pid_t client, const std::string& field, std::uint64_t value) const;
  void await_worker(const std::string& field, std::uint64_t value) const;
  [[nodiscard]] std::map<int, location_use> locations() const;

  // The board outlives the daemon that uses it.
  std::optional<simulated_board> board;
  std::optional<daemon> server;
  queue q;

 private:
  std::shared_ptr<std::vector<exception>> m_errors = std::make_shared<std::vector<exception>>();
};

/// The device is the simulated board, and whatever would have harmed a real one fails the test.
class on_board : public served {
 protected:
  void SetUp() override;
  void TearDown() override;

  void start(const std::string& config = {}, const board_options& options = {});
  /// From `board_image()`.
  [[nodiscard]] kernel get(const std::string& name);
  [[nodiscard]] board_journal seen() const { return board.value().journal(); }
  [[nodiscard]] std::size_t launches_of(const std::string& name) const;
  void await_launches(const std::string& name, std::size_t count) const;

 private:
  std::optional<kernel_bundle<>> m_image;
};

}  // namespace clmux::test
