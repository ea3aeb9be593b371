#pragma once

// A node as both sides hold it in memory. Each field means what its namesake in submission.proto does. It travels in
// the packed form of packing.hpp, or from a library that speaks protocol version 1 as a `v1::Node`.

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <boost/container/static_vector.hpp>

#include "clmux/v1/submission.pb.h"
#include "common/base/ids.hpp"
#include "common/base/pooled.hpp"
#include "common/base/result.hpp"

namespace clmux::wire {

enum class argument_kind : std::uint16_t { null, buffer, image, value, local, sampler };

struct argument {
  argument_kind kind = argument_kind::null;
  /// Where its bytes are in `launch::data`: a value, or an encoded `v1::Image` or `v1::Sampler`.
  std::uint16_t data_size = 0;
  std::uint32_t data_offset = 0;
  common::buffer_id buffer{};
  std::uint64_t offset = 0;
  /// Of the range of a buffer or an image, of a value, or of a block of local memory.
  std::uint64_t size = 0;

  [[nodiscard]] bool has_buffer() const { return kind == argument_kind::buffer || kind == argument_kind::image; }
};

/// Fastest-varying first.
using sizes = boost::container::static_vector<std::size_t, 3>;

struct launch {
  common::program_id program{};
  std::uint32_t kernel = 0;
  sizes global;
  sizes local;
  sizes offset;
  common::pooled_vector<argument> arguments;
  common::pooled_vector<char> data;

  /// Replaces an argument, and gives it these bytes. Too many are cut short, and `check_launch` then refuses a value.
  void set(std::size_t index, argument given, std::string_view bytes = {});
  void set_value(std::size_t index, std::string_view bytes) {
    const argument& old = arguments[index];
    if (old.kind != argument_kind::value || old.size != bytes.size() || old.data_size != bytes.size())
      return set(index, {.kind = argument_kind::value, .size = bytes.size()}, bytes);
    bytes.copy(data.data() + old.data_offset, bytes.size());
  }
  [[nodiscard]] std::string_view data_of(const argument& given) const {
    return {data.data() + given.data_offset, given.data_size};
  }
  /// Empty if the bytes are not such a message.
  template <typename Message>
  [[nodiscard]] Message message_of(const argument& given) const {
    Message decoded;
    return decoded.ParseFromArray(data_of(given).data(), given.data_size) ? decoded : Message{};
  }
  /// Whether it has no work-items, and so runs nothing.
  [[nodiscard]] bool is_empty() const { return std::ranges::find(global, 0U) != global.end(); }
};

struct copy {
  /// In bytes, from one row and from one slice to the next. They count only if there are several rows.
  struct pitches {
    std::uint64_t row = 0;
    std::uint64_t slice = 0;
  };

  common::buffer_id source{};
  std::uint64_t source_offset = 0;
  common::buffer_id target{};
  std::uint64_t target_offset = 0;
  /// Of each row.
  std::uint64_t size = 0;
  std::uint64_t rows = 1;
  std::uint64_t slices = 1;
  pitches source_pitches;
  pitches target_pitches;
};

struct fill {
  common::buffer_id buffer{};
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::string pattern;
};

enum class direction : std::uint64_t { upload, download };

struct transfer {
  direction way = direction::upload;
  common::buffer_id buffer{};
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  /// Where the bytes are on the host. With no segment, they are in the buffer's own range.
  common::segment_id host_segment{};
  std::uint64_t host_offset = 0;
};

struct replay {
  struct update {
    std::uint32_t command = 0;
    std::uint32_t argument = 0;
    std::string bytes;
  };

  common::graph_id graph{};
  std::vector<update> updates;
};

/// With `monostate`, a node only passes order and failure on. The order of these is part of the packed form.
using command = std::variant<std::monostate, launch, copy, fill, transfer, replay>;

/// As `v1::Priority`.
enum class priority : std::uint8_t { low = 1, normal, high };

/// All of a node but its command.
struct node_header {
  common::node_id id{};
  bool profiled = false;
  bool leased = false;
  bool doomed = false;
  /// The program may wait for this node while later ones run, so its end should be reported without theirs.
  bool awaited = false;
  /// A cap for this node: it runs at the lower of this and its session's `priority`.
  priority most_priority = priority::high;
  std::vector<common::node_id> after;
  std::vector<common::node_id> needs;
  std::vector<std::uint64_t> traced_after;
  std::string name;
};

struct node : node_header {
  command work;
};

/// Replaces the number of each buffer in a launch, a copy or a fill with `renumber(number)`.
template <typename Renumber>
void renumber_buffers(command& work, Renumber renumber) {
  if (auto* filled = std::get_if<fill>(&work)) filled->buffer = renumber(filled->buffer);
  if (auto* copied = std::get_if<copy>(&work)) {
    copied->source = renumber(copied->source);
    copied->target = renumber(copied->target);
  }
  if (auto* launched = std::get_if<launch>(&work)) {
    for (argument& each : launched->arguments) {
      if (each.has_buffer()) each.buffer = renumber(each.buffer);
    }
  }
}

}  // namespace clmux::wire
