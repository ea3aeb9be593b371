// What the worker must not take on trust from a client: the ring's contents, and launches.

#include <cstring>
#include <deque>
#include <memory>
#include <random>

#include <gtest/gtest.h>

#include "common/base/text.hpp"
#include "common/protocol/channel.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/launch_check.hpp"
#include "common/protocol/node_message.hpp"

namespace clmux::common {
namespace {

constexpr std::size_t length_size = sizeof(std::uint32_t);

class ring : public testing::Test {
 protected:
  std::string read() {
    EXPECT_TRUE(worker.has_entries());
    std::string entry{worker.read_entry().value()};
    worker.publish_room();
    return entry;
  }
  bool write(std::string_view entry) { return client.write_entry(entry) && client.publish_entries(); }
  bool accepts(std::uint64_t written, std::uint32_t length) {
    std::memcpy(shared->entries.data(), &length, sizeof length);
    shared->entry_bytes_written = written;
    return worker_channel{*shared}.read_entry().has_value();
  }

  std::unique_ptr<channel_layout> shared = std::make_unique<channel_layout>();
  client_channel client{*shared};
  worker_channel worker{*shared};
};

TEST_F(ring, an_entry_and_its_length_may_wrap_at_any_byte) {
  const std::string wrapped = "abcdef";
  for (std::size_t before_end = 0; before_end <= length_size + wrapped.size(); ++before_end) {
    const std::uint64_t laps = shared->entry_bytes_written / entry_ring_size + 2;
    const std::uint64_t target = laps * entry_ring_size - before_end;
    while (const std::uint64_t gap = target - shared->entry_bytes_written) {
      ASSERT_TRUE(write(std::string((gap > 60'000 ? 30'000 : gap) - length_size, '.')));
      read();
    }
    ASSERT_TRUE(write(wrapped));
    EXPECT_EQ(read(), wrapped) << before_end << " bytes before the end";
    EXPECT_FALSE(worker.has_entries());
  }
}

TEST_F(ring, a_full_ring_refuses_entries_until_the_worker_has_read_enough) {
  const std::string first(entry_ring_size / 2 - length_size, 'a');
  const std::string second(first.size(), 'b');
  ASSERT_TRUE(write(first));
  ASSERT_TRUE(write(second));
  EXPECT_FALSE(write(""));
  EXPECT_EQ(read(), first);
  EXPECT_FALSE(write(first + 'a'));
  EXPECT_TRUE(write(first));
  EXPECT_EQ(read(), second);
  EXPECT_EQ(read(), first);
}

TEST_F(ring, random_entries_arrive_whole_and_in_order) {
  std::mt19937_64 random{1};
  std::deque<std::string> sent;
  for (int step = 0; step < 5000; ++step) {
    std::string entry = std::to_string(step) + std::string(random() % 20'000, static_cast<char>(random()));
    if (random() % 3 != 0 && write(entry)) {
      sent.push_back(std::move(entry));
    } else if (!sent.empty()) {
      ASSERT_TRUE(read() == sent.front()) << "step " << step;
      sent.pop_front();
    }
    ASSERT_EQ(worker.has_entries(), !sent.empty());
  }
  EXPECT_GT(shared->entry_bytes_read.load(), 100 * entry_ring_size);
}

TEST_F(ring, corrupt_counters_and_lengths_are_refused) {
  constexpr auto most = static_cast<std::uint32_t>(max_entry_size);
  EXPECT_TRUE(accepts(length_size + most, most));
  EXPECT_FALSE(accepts(length_size + most + 1, most + 1));
  EXPECT_FALSE(accepts(length_size + 10, 11));
  EXPECT_FALSE(accepts(length_size + 10, ~0U));
  EXPECT_FALSE(accepts(length_size - 1, 0));
  EXPECT_FALSE(accepts(entry_ring_size + 1, 1));
  EXPECT_FALSE(accepts(~std::uint64_t{0}, 1));
}

TEST_F(ring, the_worker_keeps_its_own_counters_whatever_the_client_writes) {
  ASSERT_TRUE(write("first") && write("second"));
  EXPECT_EQ(read(), "first");
  shared->entry_bytes_read = 0;
  EXPECT_EQ(read(), "second");
  shared->completions_written = 12345;
  worker.write_completion({.node = 7});
  worker.publish_completions();
  EXPECT_EQ(shared->completions_written.load(), 1U);
  shared->entry_bytes_written = 1;
  EXPECT_FALSE(worker.read_entry());
}

TEST_F(ring, a_whole_window_of_completions_waits_for_the_client_across_the_wrap) {
  std::vector<completion_record> records;
  std::uint64_t written = 0;
  for (const std::uint32_t batch : {3U, window, window}) {
    for (std::uint32_t index = 0; index < batch; ++index) worker.write_completion({.node = written++});
    worker.publish_completions();
    EXPECT_TRUE(client.has_completions());
    client.read_completions(records);
    EXPECT_FALSE(client.has_completions());
  }
  ASSERT_EQ(records.size(), written);
  for (std::uint64_t index = 0; index < written; ++index) ASSERT_EQ(records[index].node, index);
}

TEST_F(ring, successes_in_a_row_share_a_record_but_failures_gaps_and_profiled_nodes_do_not) {
  for (std::uint64_t node = 1; node <= 300; ++node) worker.write_completion({node}, true);
  worker.write_completion({.node = 301, .outcome = v1::OUTCOME_DRIVER_ERROR}, true);
  worker.write_completion({302}, true);
  worker.write_completion({304}, true);
  worker.write_completion({.node = 305, .end_ns = 9}, false);
  worker.write_completion({306}, true);
  EXPECT_FALSE(client.has_completions());
  worker.publish_completions();
  std::vector<completion_record> records;
  client.read_completions(records);
  std::vector<std::pair<std::uint64_t, int>> runs;
  runs.reserve(records.size());
  for (const completion_record& each : records) runs.emplace_back(each.node, each.preceding);
  EXPECT_EQ(runs, (decltype(runs){{256, 255}, {300, 43}, {301, 0}, {302, 0}, {305, 1}, {306, 0}}));
  EXPECT_EQ(records[4].end_ns, 9U);
}

/// Starts from a valid launch of `scale(global float* data, local float* scratch, float factor)`.
class launch_check : public testing::Test {
 protected:
  using sizes = std::vector<std::uint64_t>;

  launch_check() {
    device.set_base_alignment(128);
    device.set_local_memory_size(1024);
    for (const std::uint64_t most : {256U, 256U, 4U}) device.add_max_work_item_sizes(most);
    kernel.set_name("scale");
    kernel.set_max_work_group_size(256);
    kernel.set_local_memory_size(24);
    kernel.add_parameters()->set_kind(v1::Parameter::KIND_BUFFER);
    kernel.add_parameters()->set_kind(v1::Parameter::KIND_LOCAL);
    v1::Parameter& factor = *kernel.add_parameters();
    factor.set_kind(v1::Parameter::KIND_VALUE);
    factor.set_name("factor");
    factor.set_size(4);
    launch.add_arguments()->set_buffer(1);
    launch.add_arguments()->set_local_size(1000);
    launch.add_arguments()->set_bytes("1234");
    launch.add_global_size(64);
  }

  launch_check& over(const sizes& global, const sizes& local = {}, const sizes& offset = {}) {
    launch.mutable_global_size()->Assign(global.begin(), global.end());
    launch.mutable_local_size()->Assign(local.begin(), local.end());
    launch.mutable_global_offset()->Assign(offset.begin(), offset.end());
    return *this;
  }
  v1::Argument& argument(int index) { return *launch.mutable_arguments(index); }

  v1::Device device;
  v1::KernelSignature kernel;
  v1::Launch launch;

 public:
  [[nodiscard]] result<wire::launch> checked_launch() const {
    v1::Node message;
    *message.mutable_launch() = launch;
    wire::node read;
    return wire::from_message(message, read)
        .and_then([&] { return check_launch(std::get<wire::launch>(read.work), kernel, device); })
        .map([&] { return std::get<wire::launch>(read.work); });
  }
  [[nodiscard]] bool passes() const { return checked_launch().has_value(); }
  [[nodiscard]] testing::AssertionResult fails(const std::string& part, error_code code = error_code::nd_range) const {
    const auto checked = checked_launch();
    if (checked) return testing::AssertionFailure() << "it passes";
    const error& why = checked.error();
    return testing::AssertionResult{why.code == code && why.message.find(part) != std::string::npos} << why.message;
  }
};

constexpr error_code bad_argument = error_code::kernel_argument;

TEST_F(launch_check, arguments_must_match_in_number_kind_and_size) {
  const v1::Launch valid = launch;
  EXPECT_TRUE(passes());
  argument(2).set_bytes("12345678");
  EXPECT_TRUE(fails("takes 4 bytes, but was given 8", bad_argument));
  argument(2).set_buffer(1);
  EXPECT_TRUE(fails("takes a value", bad_argument));
  argument(1).set_buffer(1);
  EXPECT_TRUE(fails("takes a local_accessor", bad_argument));
  argument(0).set_bytes("12345678");
  EXPECT_TRUE(fails("takes an accessor or a USM pointer", bad_argument));
  launch = valid;
  argument(0).Clear();
  EXPECT_TRUE(passes()) << "a pointer may be null";
  launch.add_arguments();
  EXPECT_TRUE(fails("takes 3 arguments, but was given 4", bad_argument));
  launch.mutable_arguments()->DeleteSubrange(2, 2);
  EXPECT_TRUE(fails("factor", bad_argument));
}

TEST_F(launch_check, an_unknown_parameter_takes_anything_of_a_sane_size_and_an_opaque_one_nothing) {
  kernel.mutable_parameters(0)->set_kind(v1::Parameter::KIND_UNKNOWN);
  EXPECT_TRUE(passes());
  argument(0).set_bytes("12");
  EXPECT_TRUE(passes());
  argument(0).set_bytes(std::string(40'000, 'x'));
  EXPECT_TRUE(fails("by value", bad_argument));
  kernel.mutable_parameters(0)->set_kind(v1::Parameter::KIND_OPAQUE);
  EXPECT_TRUE(fails("pipe", bad_argument));
}

TEST_F(launch_check, an_image_must_fill_its_range_exactly_and_a_sampler_must_be_one_of_opencls) {
  constexpr std::uint32_t image_2d = 0x10F1;
  constexpr std::uint32_t rgba = 0x10B5;
  constexpr std::uint32_t unorm_int8 = 0x10D2;
  kernel.mutable_parameters(0)->set_kind(v1::Parameter::KIND_IMAGE);
  EXPECT_TRUE(fails("takes an image", bad_argument));
  argument(0).set_buffer(1);
  argument(0).set_size(std::uint64_t{5} * 3 * 4);
  v1::Image& image = *argument(0).mutable_image();
  image.set_type(image_2d);
  image.set_channel_order(rgba);
  image.set_channel_type(unorm_int8);
  image.set_width(5);
  image.set_height(3);
  image.set_depth(1);
  EXPECT_TRUE(passes());
  // The second would fit if the product wrapped around.
  for (const std::uint64_t height : {std::uint64_t{4}, (std::uint64_t{1} << 62) + 3}) {
    image.set_height(height);
    EXPECT_TRUE(fails("cannot exist", bad_argument));
  }

  kernel.mutable_parameters(0)->set_kind(v1::Parameter::KIND_SAMPLER);
  argument(0).Clear();
  argument(0).mutable_sampler();
  EXPECT_TRUE(fails("cannot exist", bad_argument));
}

TEST_F(launch_check, local_memory_counts_the_kernels_own_and_cannot_overflow) {
  for (const std::uint64_t excess : {std::uint64_t{1001}, ~std::uint64_t{0}}) {
    argument(1).set_local_size(excess);
    EXPECT_TRUE(fails("local memory", bad_argument));
  }
}

TEST_F(launch_check, an_offset_must_be_aligned_unless_the_device_takes_any) {
  argument(0).set_offset(256);
  EXPECT_TRUE(passes());
  argument(0).set_offset(4);
  device.set_any_offset_in_place(true);
  EXPECT_TRUE(fails("multiple of 128", bad_argument));
  device.set_in_place(true);
  EXPECT_TRUE(passes());
}

TEST_F(launch_check, work_groups_must_suit_the_range_the_device_and_the_kernel) {
  EXPECT_TRUE(over({64, 8, 4}, {16, 4, 4}).passes());
  EXPECT_TRUE(over({64, 6}, {16, 4}).fails("over {6, 64} in work-groups of {4, 16}"));
  EXPECT_TRUE(over({64}, {0}).fails("from 1 to 256"));
  EXPECT_TRUE(over({1, 1, 8}, {1, 1, 8}).fails("dimension 0 of a work-group must be from 1 to 4"));
  EXPECT_TRUE(over({32, 32}, {32, 32}).fails("at most 256 items"));
  for (const std::uint64_t required : {8U, 1U, 1U}) kernel.add_required_work_group_size(required);
  EXPECT_TRUE(over({64}, {8}).passes());
  EXPECT_TRUE(over({64}, {16}).fails("requires"));
  EXPECT_TRUE(over({64}).fails("requires"));
}

TEST_F(launch_check, ranges_have_one_shape_and_cannot_overflow_but_may_be_empty) {
  constexpr std::uint64_t huge = std::uint64_t{1} << 32;
  EXPECT_TRUE(over({}).fails("dimensions"));
  EXPECT_TRUE(over({1, 1, 1, 1}).fails("dimensions"));
  EXPECT_TRUE(over({4, 4}, {4}).fails("dimensions"));
  EXPECT_TRUE(over({4}, {}, {0, 0}).fails("dimensions"));
  EXPECT_TRUE(over({huge}).fails("work-groups"));
  EXPECT_TRUE(over({2, huge << 31}).fails("work-groups"));
  EXPECT_TRUE(over({4}, {}, {~std::uint64_t{0}}).fails("offset"));
  EXPECT_TRUE(over({huge}, {2}).passes());
  EXPECT_FALSE(checked_launch()->is_empty());
  EXPECT_TRUE(over({4, 0}).passes());
  EXPECT_TRUE(checked_launch()->is_empty());
}

TEST(text, whatever_bytes_a_name_has_it_prints_as_one_plain_line) {
  EXPECT_EQ(common::printable("a\n\x1b[0m \xff\xc3\xa9"), "a\\n\\x1b[0m \\xff\xc3\xa9");
  std::minstd_rand random;
  for (int round = 0; round < 20'000; ++round) {
    std::string name(random() % 40, '\0');
    std::ranges::generate(name, std::ref(random));
    const std::string shown = common::printable(name);
    ASSERT_TRUE(std::ranges::none_of(shown, [](unsigned char each) { return each < ' '; })) << shown;
  }
}

}  // namespace
}  // namespace clmux::common
