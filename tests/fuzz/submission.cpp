// The worker's validation and its engine. The input is a v1::EntryBatch, in which an entry with no sequence number
// gets the right one, a node with the id 0 is recorded for graph 1, and an entry of a single byte makes a lane's oldest
// command end or fail.

#include <algorithm>
#include <set>

#include <google/protobuf/text_format.h>

#include "common/protocol/constants.hpp"
#include "common/protocol/node_message.hpp"
#include "common/protocol/packing.hpp"
#include "server/worker/session/entry_handler.hpp"
#include "tests/fuzz/target.hpp"

namespace clmux::test::fuzz {
namespace {

using namespace server;

constexpr common::session_id session{1};
constexpr common::graph_id graph_id{1};
constexpr std::size_t lane_count = 3;

void require_within(const std::shared_ptr<device_buffer>& buffer, std::size_t offset, std::size_t size) {
  require(buffer && size != 0 && offset < buffer->native_size && size <= buffer->native_size - offset,
          "a range is within its buffer");
}

/// What a driver would take on trust.
struct safety_check {
  void operator()(const replay_command& /*replay*/) const { require(false, "no graph here has a native form"); }
  void operator()(std::monostate /*nothing*/) const { require(false, "an empty command reaches no lane"); }
  void operator()(const transfer_command& work) const { require_within(work.buffer, work.offset, work.size); }

  void operator()(const fill_command& work) const {
    require_within(work.buffer, work.offset, work.size);
    require(common::is_fillable(work.pattern.size(), work.offset) && work.size % work.pattern.size() == 0,
            "a pattern fits its range");
  }

  void operator()(const copy_command& work) const {
    const auto require_rows = [&](const auto& buffer, std::size_t offset, const copy_command::pitches& pitch) {
      require(work.rows * work.slices == 1 || (pitch.row >= work.size && pitch.slice != 0), "rows do not overlap");
      require_within(buffer, offset, work.size);
      for (const std::size_t factor : {work.rows, work.slices}) require(factor - 1 < buffer->native_size, "rows fit");
      require_within(buffer, offset + (work.rows - 1) * pitch.row + (work.slices - 1) * pitch.slice, work.size);
    };
    require_rows(work.source, work.source_offset, work.source_pitches);
    require_rows(work.target, work.target_offset, work.target_pitches);
    const auto [low, high] = std::minmax(work.source_offset, work.target_offset);
    require(work.source != work.target || high - low >= work.size, "a copy does not overlap itself");
  }

  void operator()(const launch_command& work) const {
    require(work.kernel == 0 && work.arguments.size() == 3, "every parameter has an argument");
    const auto* pointer = std::get_if<buffer_argument>(work.arguments.data());
    const auto* value = std::get_if<value_argument>(&work.arguments[1]);
    const auto* local = std::get_if<local_argument>(&work.arguments[2]);
    require(pointer != nullptr && value != nullptr && value->size == 4 && value->offset + 4 <= work.values.size() &&
                local != nullptr && local->size <= 1024,
            "arguments fit their parameters");
    if (pointer->buffer) require_within(pointer->buffer, pointer->offset, pointer->size);
    require(pointer->offset % 128 == 0 && (pointer->buffer || pointer->offset == 0), "a pointer is aligned");
    require(!work.global.empty() && (work.local.empty() || work.local.size() == work.global.size()) &&
                (work.offset.empty() || work.offset.size() == work.global.size()),
            "ranges have the same dimensions");
    for (std::size_t axis = 0; axis < work.local.size(); ++axis)
      require(work.local[axis] != 0 && work.global[axis] % work.local[axis] == 0, "work-groups divide the range");
  }
};

struct checking_lane final : lane {
  [[nodiscard]] bool profiles() const override { return true; }
  bool flush(bool /*is_urgent*/) override { return true; }
  [[nodiscard]] bool can_await(std::span<const awaited_command> /*commands*/) const override { return true; }
  std::int32_t check_context() override { return 0; }

  void enqueue(const lane_order& order) override { std::visit(safety_check{}, *order.work); }
  std::optional<command_end> poll() override { return std::exchange(next_end, std::nullopt); }

  std::optional<command_end> next_end;
};

struct client final : session_listener {
  void on_output(std::string_view /*text*/) override {}
  void on_lease_granted() override {}

  void on_end(const job& ended, const common::completion_record& record) override {
    require(is_internal(ended.id) || unanswered.erase(record.node) == 1, "a node is answered once");
    entries->node_ended(ended, record.outcome == v1::OUTCOME_SUCCEEDED);
  }

  entry_handler* entries = nullptr;
  std::set<std::uint64_t> unanswered;
};

template <typename Message>
Message parsed(const std::string& text) {
  Message message;
  require(google::protobuf::TextFormat::ParseFromString(text, &message), "the target's own text parses");
  return message;
}

void furnish(session_objects& objects, std::array<common::session_id, 2>& cleared_for) {
  static const auto program = std::make_shared<const built_program>(
      built_program{.kernels = {parsed<v1::KernelSignature>(
                        "max_work_group_size: 64 parameters { kind: KIND_BUFFER }"
                        "parameters { kind: KIND_VALUE size: 4 } parameters { kind: KIND_LOCAL }")}});
  // Never touched.
  static std::vector<std::byte> memory(3 * max_transfer_piece);
  require(objects.programs.add(common::program_id{1}, program).has_value(), "a program is added");
  for (const std::size_t number : {1UL, 2UL}) {
    const std::span host{memory.data(), number == 1 ? 4096 : memory.size()};
    const device_buffer made{.host = host, .native_size = host.size(), .cleared_for = &cleared_for.at(number - 1)};
    require(objects.buffers.add(common::buffer_id{number}, std::make_shared<device_buffer>(made)).has_value(),
            "a buffer is added");
  }
}

}  // namespace

void try_input(std::string_view input) {
  v1::EntryBatch batch;
  if (!batch.ParseFromArray(input.data(), static_cast<int>(input.size()))) return;
  static const auto device =
      parsed<v1::Device>("base_alignment: 128 local_memory_size: 1024 max_work_item_sizes: [64, 64, 8]");
  static activity_record record;

  std::vector<std::unique_ptr<lane>> owned(lane_count);
  std::array<checking_lane*, lane_count> lanes{};
  for (std::size_t index = 0; index < lane_count; ++index) owned[index].reset(lanes.at(index) = new checking_lane);
  std::array<common::session_id, 2> cleared_for{};
  engine core{std::move(owned), {}, record};
  session_objects objects;
  furnish(objects, cleared_for);
  entry_handler entries{session, objects, device, core, [](const v1::Entry&) {}};
  client answers;
  answers.entries = &entries;
  core.open_session({session}, answers);

  engine::time_point now;
  std::uint64_t sequence = 0;
  bool expelled = false;
  v1::RecordGraphRequest recorded;
  for (std::string bytes : batch.entries()) {
    if (bytes.size() == 1) {
      const auto choice = static_cast<unsigned char>(bytes[0]);
      lanes.at(choice % lane_count)->next_end = command_end{choice >= 128 ? -5 : 0};
      core.advance(now += std::chrono::milliseconds{1});
      continue;
    }
    v1::Entry entry;
    if (entry.ParseFromString(bytes) && entry.has_node() && entry.node().id() == 0 && !entry.node().has_replay()) {
      entry.mutable_node()->set_id(static_cast<std::uint64_t>(recorded.commands_size()) + 1);
      *recorded.add_commands() = entry.node();
      static_cast<void>(objects.graphs.take(graph_id));
      auto commands = translator::commands_of(recorded);
      if (!commands) continue;
      if (auto graph = translator{objects, device}.record(*commands))
        static_cast<void>(objects.graphs.add(graph_id, *graph));
      continue;
    }
    entry.Clear();
    entry.set_sequence(++sequence);
    if (wire::is_packed(bytes)) {
      bytes.replace(1, sizeof sequence, reinterpret_cast<const char*>(&sequence), sizeof sequence);
    } else {
      bytes.insert(0, entry.SerializeAsString());
    }
    if ((expelled = !entries.accept(bytes))) break;
    if (wire::node packed; wire::unpack(bytes, sequence, packed)) answers.unanswered.insert(common::raw(packed.id));
    if (entry.ParseFromString(bytes) && entry.has_node()) answers.unanswered.insert(entry.node().id());
  }

  if (expelled) core.close_session(session);
  do {
    for (checking_lane* each : lanes) each->next_end.emplace();
    core.advance(now += std::chrono::milliseconds{1});
  } while (core.is_running());
  require(core.pending_nodes() == 0 && (expelled || answers.unanswered.empty()), "all that was accepted ends");
}

std::vector<std::string> examples() {
  v1::EntryBatch batch;
  v1::EntryBatch packed;
  std::vector<std::string> all;
  for (const char* text : {
           R"(node { id: 1 launch { program: 1 global_size: [8, 8] local_size: [4, 2] global_offset: [1, 1] arguments
              { buffer: 1 offset: 128 size: 256 } arguments { bytes: 'four' } arguments { local_size: 64 } } })",
           "node { id: 2 after: 1 profiled: true upload { buffer: 2 offset: 1 size: 20000000 } }",
           "node { id: 3 needs: [1, 2] copy { source: 1 target: 1 target_offset: 100 size: 100 } }",
           "node { id: 4 needs: 3 name: 'n' fill { buffer: 2 offset: 8 size: 16 pattern: 'four' } }",
           "node { id: 5 after: 4 doomed: true download { buffer: 1 size: 4096 } }",
           "node { id: 6 needs: 5 leased: true }",
           "node { fill { buffer: 1 size: 16 pattern: 'four' } }",
           R"(node { needs: 1 launch { program: 1 global_size: 8 arguments { buffer: 2 size: 8 }
              arguments { bytes: 'four' } arguments { local_size: 64 } } })",
           "node { id: 7 after: 6 replay { graph: 1 updates { command: 2 argument: 1 bytes: 'five' } } }",
           R"(node { id: 8 copy { source: 1 source_offset: 3000 target: 2 size: 10 box { rows: 4 slices: 9
              source_row_pitch: 20 source_slice_pitch: 100 target_row_pitch: 10 target_slice_pitch: 40 } } })",
           "release_graph: 1",
           "acknowledge_failure: 1",
           "release_buffer: 1",
           "release_program: 1",
           "end_lease: true",
       }) {
    const auto entry = parsed<v1::Entry>(text);
    wire::node node;
    std::string scratch;
    const bool packs = entry.node().id() != 0 && wire::from_message(entry.node(), node);
    batch.add_entries(entry.SerializeAsString());
    packed.add_entries(packs ? std::string{wire::pack(0, node, node.work, scratch)} : entry.SerializeAsString());
    for (v1::EntryBatch* each : {&batch, &packed}) {
      each->add_entries(std::string(1, static_cast<char>(all.size() * 25)));
      all.push_back(each->SerializeAsString());
    }
  }
  return all;
}

}  // namespace clmux::test::fuzz
