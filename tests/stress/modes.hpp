#pragma once

#include <cstdint>
#include <string>
#include <vector>

// What the stress program can do. Each prints its figures, and throws what it finds wrong.
namespace clmux::test::stress {

struct soak_options {
  std::uint64_t seed = 0;
  double minutes = 1;
  std::size_t clients = 9;
  /// Empty for the first two.
  std::vector<std::size_t> devices;
  std::vector<std::string> faults{"worker", "daemon", "restart", "orphan", "overrun"};
  unsigned deadline_seconds = 90;
};

void soak(const soak_options& options);

void measure_crowd(std::size_t device, std::size_t clients);
void measure_recovery(std::size_t device, std::size_t kills);
void measure_crashes(std::size_t device, double seconds);
void measure_idle(std::size_t device, std::size_t mebibytes);
void measure_latency(std::size_t device, double seconds);
void measure_shares(std::size_t device, double seconds, unsigned kernel_microseconds);

}  // namespace clmux::test::stress
