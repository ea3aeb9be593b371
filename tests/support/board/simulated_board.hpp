#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace clmux::test {

struct board_options {
  struct memory {
    std::string name;  ///< One word, as kernels spell it in `buffer_location("NAME")`.
    std::uint64_t size = 0;
  };

  bool location_extension = true;  ///< Without it, a location or channel that reaches the driver is a violation.
  bool out_of_order_queues = true;
  bool online_compiler = false;
  std::vector<memory> memories = {{"DDR", 1U << 30U}, {"HBM", 256U << 20U}};  ///< A location is an index into these.
  std::chrono::milliseconds reprogramming_time{0};
};

/// What the driver saw, in every process, oldest first.
struct board_journal {
  /// A root buffer's index in `buffers`.
  using buffer_index = std::size_t;

  struct queue {
    pid_t pid = 0;
    bool out_of_order = false;
    bool profiling = false;
  };
  struct buffer {
    pid_t pid = 0;
    std::uint64_t size = 0;
    std::optional<std::uint64_t> location;  ///< As asked for at creation.
    std::optional<std::uint64_t> channel;
    bool released = false;
  };
  struct allocation {
    buffer_index buffer = 0;
    std::uint64_t size = 0;
    std::uint32_t location = 0;
    bool operator==(const allocation&) const = default;
  };
  struct move {
    buffer_index buffer = 0;
    std::uint32_t from = 0;
    std::uint32_t to = 0;
    bool operator==(const move&) const = default;
  };

  std::vector<pid_t> contexts;  ///< The process that created each.
  std::size_t contexts_refused = 0;
  std::size_t contexts_released = 0;

  std::vector<queue> queues;
  std::size_t queues_released = 0;
  std::size_t peak_live_queues = 0;  ///< In any one process, since a killed one releases nothing.

  std::vector<buffer> buffers;
  std::vector<allocation> allocations;  ///< Each at a buffer's first use.
  std::vector<move> retargetings;       ///< A kernel overruled the location of a buffer not yet allocated.
  std::vector<move> migrations;         ///< A launch moved an allocated buffer.

  std::vector<std::string> launches;         ///< Kernels' names, in the order in which they started.
  std::vector<std::string> failed_launches;  ///< The `fail...` kernels, which are not in `launches`.
  std::vector<std::string> reprogrammings;   ///< The kernel that caused each. Loading the first image is not one.
  std::vector<std::string> violations;       ///< What would have harmed a real board or its users.
};

/// A board that behaves as Intel's FPGA runtime does, for the processes started with `environment()`.
///
/// One process at a time can open it. Commands start and callbacks fire only inside OpenCL calls, and clFlush blocks
/// until its queue's commands have started. A kernel whose name starts with `fail` ends with a negative status without
/// running, and one that starts with `refuse` fails at enqueue. Kernels really run on PoCL, so CL_MEM_USE_HOST_PTR
/// memory is used in place, and there are no channels.
class simulated_board {
 public:
  /// Throws if the layer is not beside the running program, or if the board is not `available()`.
  explicit simulated_board(board_options options = {});
  simulated_board(const simulated_board&) = delete;
  simulated_board& operator=(const simulated_board&) = delete;
  /// Removes the directory, so every process that uses the board must have finished with it.
  ~simulated_board();

  /// Whether PoCL is among the loader's drivers. Loads none of them.
  static bool available();
  /// A device binary whose kernels are those of `source`, in OpenCL C.
  static std::string image(std::string_view source);
  /// A confined process must be able to read this file, and to write the files in `directory()`.
  static std::filesystem::path layer();

  [[nodiscard]] const std::filesystem::path& directory() const { return m_directory; }
  /// "KEY=value" settings that make the board a process's only device.
  [[nodiscard]] std::vector<std::string> environment() const;
  [[nodiscard]] board_journal journal() const;

 private:
  board_options m_options;
  std::filesystem::path m_driver;
  std::filesystem::path m_directory;
};

}  // namespace clmux::test
