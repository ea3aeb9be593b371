#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/daemon.hpp"

namespace clmux::bench {

inline constexpr std::string_view all_rows = "abcdef";

/// Something for each way of reaching the device.
template <typename T>
struct both {
  T direct{};
  T clmux{};
};

/// A kernel of a chosen length, and the length that profiling then gave it on an idle device.
struct calibration {
  std::string name;
  std::uint32_t steps = 1;
  both<double> microseconds;
};

/// One line of the table, with a sample from each run.
struct figure {
  std::string row;
  std::string title;
  std::string unit;
  /// A rate is better when higher, and a time when lower.
  bool is_rate = false;
  both<std::vector<double>> samples;
};

/// How to start a tenant of one kind.
struct tenant_command {
  std::vector<std::string> arguments;
  test::environment changes;
};

/// Owns a private daemon, and measures rows against it. A wrong result or a dead tenant throws.
class comparison {
 public:
  comparison(int runs, double seconds, const std::string& config);

  [[nodiscard]] const std::string& device_name() const { return m_device_name; }
  [[nodiscard]] const std::vector<calibration>& kernels() const { return m_kernels; }
  [[nodiscard]] std::string daemon_log() const { return m_daemon.log(); }

  /// `row` is one of `all_rows`.
  std::vector<figure> measure(char row);

 private:
  using team = std::vector<test::process>;

  /// The steps of a kernel that lasts this long for a direct tenant. Zero asks for the shortest.
  std::uint32_t steps_for(const std::string& name, double microseconds);

  /// Starts `size` tenants of each kind, and calls `sample(team, command)` for each run, with the kinds taking turns.
  /// It returns a value for each of the `figures`.
  template <typename Sample>
  std::vector<figure> alternate(std::vector<figure> figures, std::size_t size, Sample sample);

  std::vector<figure> crowd(const std::string& row, const std::string& kernel, double microseconds);
  std::vector<figure> beside_long_kernels();
  std::vector<figure> alone(const std::string& row, const std::string& title, std::uint64_t batch);
  std::vector<figure> start_up();

  int m_runs;
  std::int64_t m_run_ns;
  test::daemon m_daemon;
  both<tenant_command> m_commands;
  std::string m_device_name;
  std::vector<calibration> m_kernels;
};

}  // namespace clmux::bench
