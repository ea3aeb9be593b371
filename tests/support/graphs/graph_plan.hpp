#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// Random programs, and a sequential model of what they must do. Nothing here calls the library.
namespace clmux::test::plan {

using bytes = std::vector<std::uint8_t>;
using triple = std::array<std::size_t, 3>;

/// Each device has an out-of-order queue, a profiling one and an in-order one, in this order.
inline constexpr std::size_t queues_per_device = 3;
inline constexpr bool is_in_order(std::size_t queue) { return queue % queues_per_device == 2; }

enum class storage { blank_buffer, copied_buffer, borrowing_buffer, usm };

struct object {
  storage kind;
  std::size_t size;
  /// For USM: the only device that may use it.
  std::size_t device;
};

/// A box within a view of an object. The view is a sub-buffer, or where a USM pointer points. All in bytes.
struct part {
  std::size_t object;
  std::size_t start;
  int dimensions;
  triple extent;
  triple size;
  triple offset;
  bool placeholder;
};

enum class action {
  kernel,
  host_task,
  host_access,
  fill,
  copy,
  copy_in,
  copy_out,
  // The rest add no command.
  create,
  destroy,
  release,
  wait,
};

/// How `blend` treats what it writes over. The kernel knows these numbers.
enum class write_mode : std::uint32_t { update = 0, keep_some = 1, replace = 2 };

struct step {
  action what;
  /// The object to create or destroy, or the step to release.
  std::size_t subject = 0;
  std::size_t queue = 0;
  /// Earlier steps, for `depends_on`.
  std::vector<std::size_t> after;
  std::optional<part> from;
  std::optional<part> to;
  write_mode mode = write_mode::replace;
  /// Makes its data unlike any other step's.
  std::uint32_t salt = 0;
  /// The bytes in a fill's pattern.
  std::size_t width = 1;
  /// A host task or host accessor that does its work only when a later step releases it.
  bool held = false;
  bool throws = false;

  [[nodiscard]] bool is_command() const { return what < action::create && what != action::host_access; }
};

struct program {
  std::vector<object> objects;
  std::vector<step> steps;
};

struct options {
  std::size_t devices;
  /// For sub-buffers' origins and kernels' pointers, in bytes.
  std::size_t alignment;
  bool failures;
  /// Whether an object may be too large to share a segment.
  bool large;
};

/// A program that cannot deadlock, has no race, and ends with everything read, destroyed and waited for.
program generate(std::uint64_t seed, const options& wanted);

inline std::size_t volume(const triple& sides) { return sides[0] * sides[1] * sides[2]; }

/// The data that a step with this salt brings from the host: first contents, a copy's source or a fill's pattern.
bytes noise(std::uint32_t salt, std::size_t count);

/// What kernels and host tasks make of the `n`th byte that they write.
std::uint8_t blend(const step& writer, std::size_t n, std::uint8_t old, std::uint8_t input);

/// What the library did with one step.
struct result {
  /// It did not run, or threw.
  bool failed = false;
  /// What the host read, or what was written back.
  bytes seen;
};

struct verdict {
  /// The first difference from the model, after the steps that led to it. Empty if there is none.
  std::string fault;
  std::size_t bytes_compared = 0;
  std::size_t failed_commands = 0;
  /// The bounds on how many write-backs are reported lost.
  std::size_t surely_lost = 0;
  std::size_t perhaps_lost = 0;
};

/// Runs the steps one after another, and compares. If a worker was `lost`, any step may fail and any write-back may be
/// skipped, but the failure must still travel, and what is read must still be right.
verdict judge(const program& run, const std::vector<result>& results, bool lost);

}  // namespace clmux::test::plan
