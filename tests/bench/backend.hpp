#pragma once

#include <functional>
#include <string>

#include "client/examples/edges/picture.hpp"
#include "tests/bench/workload.hpp"

namespace clmux::bench {

/// One process's use of a device, through OpenCL or through clmux. A peer need not do what has a default here.
class backend {
 public:
  struct device_facts {
    std::string name;
    bool is_cpu = false;
    std::size_t compute_units = 0;
  };

  struct transfer_times {
    std::int64_t up_ns = 0;
    std::int64_t down_ns = 0;
  };

  virtual ~backend() = default;

  [[nodiscard]] virtual device_facts facts() const = 0;
  /// Makes the buffer anew, with `first_states(items)`.
  virtual void reset(std::size_t items) = 0;
  /// For the launches that follow.
  virtual void set_steps(std::uint32_t steps) = 0;
  /// Launches the kernel `count` times on an in-order queue, and waits for the last.
  virtual void launch_and_wait(std::uint64_t count) = 0;
  /// Launches it once, and returns the nanoseconds that it took on the device.
  virtual std::uint64_t profile() = 0;
  virtual std::vector<std::uint32_t> read() = 0;

  /// Runs the graph, of kernels of one step, and waits.
  virtual void run_graph() { lack(); }
  /// Times the way of `first_states(items)` to the device, as far as a tiny kernel that needs them; has each take
  /// `steps`; times their way back, and checks them.
  virtual transfer_times round_trip(std::size_t /*items*/, std::uint32_t /*steps*/) { lack(); }
  /// As `round_trip`, from and to memory that the program has only allocated.
  virtual transfer_times ordinary_round_trip(std::size_t /*items*/, std::uint32_t /*steps*/) { lack(); }
  virtual edges::edge_map find_edges(const edges::picture& /*input*/) { lack(); }
  /// Keeps a table of `first_states(items)` that processes share, and checks it on the device.
  virtual void share_table(std::size_t /*items*/) { lack(); }

 private:
  [[noreturn]] static void lack() {
    throw std::runtime_error{"this tenant cannot do that row: choose others with --rows"};
  }
};

}  // namespace clmux::bench
