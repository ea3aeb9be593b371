#pragma once

#include <sys/types.h>

#include <chrono>

#include <clmux/device.hpp>

#include "client/examples/edges/picture.hpp"

namespace edges {

struct job {
  std::string name;
  std::string output_path;
  picture input;
  edge_map expected;
};

/// What one process did in the timed part. It lies in memory shared with the parent, so it holds no pointers.
struct report {
  pid_t pid = 0;
  std::size_t pictures = 0;
  std::size_t pixels = 0;
  double seconds = 0;
  /// Empty if all went well.
  std::array<char, 4096> failure{};
};

/// The jobs of one process among `processes`. With too few to go round, several processes take the same one.
std::vector<std::size_t> share_of(std::size_t process, std::size_t processes, std::size_t jobs);

/// Forks the clients and waits for them. Each does its share once and writes the results; then all start together and
/// repeat their shares for `length`. The caller must not have used a queue: a connection does not survive `fork`.
std::vector<report> run_clients(const clmux::device& device, const std::vector<job>& jobs, std::size_t processes,
                                std::chrono::duration<double> length);

}  // namespace edges
