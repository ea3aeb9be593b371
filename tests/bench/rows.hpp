#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "tests/bench/figure.hpp"
#include "tests/bench/team.hpp"
#include "tests/support/daemon.hpp"

namespace clmux::bench {

inline constexpr std::string_view all_rows = "abcdefghijklmnopqrs";

struct settings {
  int runs = 5;
  double seconds = 1;
  /// Fewer processes and less memory, only to see that the rows work.
  bool small = false;
  /// The text of the daemon's configuration.
  std::string config;
  /// Stands in for the direct tenant, unless empty.
  std::string baseline;
  /// Whether the direct tenant itself goes through clmux, in place of the one that uses the library.
  bool opencl = false;
};

/// Owns a private daemon, and measures rows against it. A wrong result or a dead tenant throws.
class comparison {
 public:
  explicit comparison(const settings& chosen);

  [[nodiscard]] const std::string& device_name() const { return m_device_name; }
  [[nodiscard]] const std::string& backend() const { return m_backend; }
  [[nodiscard]] const std::vector<calibration>& kernels() const { return m_kernels; }
  [[nodiscard]] std::string daemon_log() const { return m_daemon.log(); }

  /// `row` is one of `all_rows`.
  std::vector<figure> measure(char row);

 private:
  using values = std::vector<std::optional<double>>;
  /// Gives a value for each figure, from one run of one kind.
  using sampler = std::function<values(team& tenants, bool is_direct)>;

  [[nodiscard]] double target(double gpu, double cpu, double opencl_on_gpu = 0) const {
    if (m_settings.opencl) return m_is_cpu ? 0 : opencl_on_gpu;
    return m_is_cpu ? cpu : gpu;
  }
  [[nodiscard]] double under_cuda(double cuda, double otherwise) const {
    return m_backend == "cuda" ? cuda : otherwise;
  }
  /// The steps of a kernel that lasts this long for a direct tenant.
  std::uint32_t steps_for(double microseconds, std::size_t items);
  [[nodiscard]] order launches(std::uint32_t steps) const { return {.steps = steps, .until_ns = m_run_ns}; }
  order launches_of(double microseconds);
  /// Tiny kernels, and 50 ms ones that start before them and stop after.
  std::vector<order> tiny_beside_long();

  /// Starts `size` tenants of each kind, tells them `preparation`, and samples each run with the kinds taking turns.
  std::vector<figure> alternate(std::vector<figure> figures, std::size_t size, const sampler& sample,
                                const std::string& preparation = {});

  std::vector<figure> crowd(const figure& rate, const std::vector<order>& orders, const std::string& preparation = {});
  std::vector<figure> alone(const figure& time, const order& work);
  std::vector<figure> mixed();
  std::vector<figure> beside_long_kernels();
  std::vector<figure> beside_moved_session();
  std::vector<figure> filling();
  std::vector<figure> transfers();
  std::vector<figure> ordinary_transfers();
  std::vector<figure> start_up();
  std::vector<figure> device_memory();
  std::vector<figure> tail_latency();
  std::vector<figure> cpu_use();
  std::vector<figure> published_table();
  std::vector<figure> tracing();

  settings m_settings;
  std::int64_t m_run_ns;
  test::daemon m_daemon;
  both<tenant_command> m_commands;
  std::string m_device_name;
  std::string m_backend;
  bool m_is_cpu = false;
  std::size_t m_compute_units = 0;
  std::vector<calibration> m_kernels;
};

}  // namespace clmux::bench
