#include <set>

#include "server/device/cuda/slab_pool.hpp"
#include "tests/server/device/cuda/fake_driver.hpp"
#include "tests/support/mentions.hpp"

namespace clmux::server::cuda::test {
namespace {

class programs : public fake_driver {
 protected:
  /// Each kernel has its name and its number of parameters.
  static internal::Compilation compiled(const std::string& name,
                                        const std::vector<std::pair<const char*, int>>& kernels) {
    internal::Compilation made;
    made.set_binary(sample(name));
    for (auto [symbol, parameters] : kernels) {
      made.add_symbols(symbol);
      for (v1::KernelSignature* kernel = made.add_kernels(); parameters-- != 0;) kernel->add_parameters();
    }
    return made;
  }
  compiled_program load(const internal::Compilation& description) {
    const auto await_turn = [&] {
      noted.emplace_back("turn");
      return common::result<>{};
    };
    return load_program(device, description, await_turn).value();
  }
  launch_command launch_of(const internal::Compilation& description) {
    return {.program = std::make_shared<built_program>(built_program{load(description).native})};
  }

  kernel_calls calls{setup};
};

TEST_F(programs, only_the_loading_waits_for_its_turn_and_only_if_some_kernel_can_run) {
  EXPECT_EQ(load(compiled("images", {{"reads", 2}, {"plain", 1}})).obstacles, (lines{"uses images or samplers", ""}));
  EXPECT_EQ(take_calls(), (lines{"assemble", "turn", "load"}));

  internal::Compilation with_variables = compiled("items", {{"ids", 1}});
  with_variables.set_has_variables(true);
  EXPECT_TRUE(clmux::test::mentions(load(with_variables).obstacles.at(0), {"variables"}));
  EXPECT_EQ(take_calls(), lines{});
}

TEST_F(programs, whatever_is_in_doubt_is_left_to_opencl) {
  for (const std::string& obstacle : load(compiled("items", {{"ids", 2}, {"absent", 0}})).obstacles)
    EXPECT_NE(obstacle, "");
  assembles = false;
  EXPECT_TRUE(clmux::test::mentions(load(compiled("items", {{"ids", 1}})).obstacles.at(0), {"A_FAKE_ERROR"}));
}

TEST_F(programs, the_options_for_registers_and_optimisation_reach_the_assembler) {
  internal::Compilation description = compiled("items", {{"ids", 1}});
  load(description);
  EXPECT_FALSE(jit_options.contains(jit_option::max_registers) || jit_options.contains(jit_option::optimization_level));
  description.set_options("-cl-nv-maxrregcount=99 -cl-nv-opt-level 2 -cl-nv-maxrregcount=32");
  load(description);
  EXPECT_EQ(jit_options.at(jit_option::max_registers), 32U);
  EXPECT_EQ(jit_options.at(jit_option::optimization_level), 2U);
}

TEST_F(programs, local_arguments_get_aligned_offsets_and_a_value_of_another_size_is_refused) {
  const auto buffer =
      std::make_shared<device_buffer>(device_buffer{.memory = std::make_shared<block>(block{{}, 0x1000})});
  launch_command launch = launch_of(compiled("arguments", {{"spaces", 5}}));
  launch.global = {1000};
  launch.values.resize(8);
  launch.arguments = {buffer_argument{buffer, 512}, buffer_argument{}, local_argument{33}, local_argument{64},
                      value_argument{4, 4}};
  ASSERT_EQ(calls.begin(launch), 0);
  const auto word = [&](std::size_t index) { return *static_cast<std::uint64_t*>(calls.current().parameters[index]); };
  EXPECT_EQ((std::array{word(0), word(1), word(2), word(3)}), (std::array<std::uint64_t, 4>{0x1200, 0, 0, 64}));
  EXPECT_EQ(calls.current().shared_size, 128U);
  EXPECT_EQ(calls.current().parameters[4], &launch.values[4]);
  EXPECT_EQ(calls.current().block[0], 250U);

  launch.arguments[4] = value_argument{0, 2};
  EXPECT_NE(calls.begin(launch), 0);
  launch.arguments[4] = local_argument{4};
  EXPECT_NE(calls.begin(launch), 0);
}

TEST_F(programs, a_range_past_the_grid_is_cut_so_that_each_group_runs_once_with_its_own_ids) {
  launch_command launch = launch_of(compiled("items", {{"ids", 1}}));
  launch.arguments = {buffer_argument{}};
  launch.global = {2002, 45, 15};
  launch.local = {2, 3, 1};
  launch.offset = {5, 6, 7};
  ASSERT_EQ(calls.begin(launch), 0);
  std::set<std::array<std::uint32_t, 3>> corners;
  std::size_t groups = 0;
  do {
    const kernel_call& call = calls.current();
    const auto& range = *static_cast<const ptx::range_values*>(call.parameters[1]);
    EXPECT_EQ(range.groups, (std::array<std::uint32_t, 3>{1001, 15, 15}));
    for (std::size_t axis = 0; axis < 3; ++axis) {
      EXPECT_EQ(range.first_item[axis], launch.offset[axis] + range.first_group[axis] * launch.local[axis]);
      EXPECT_EQ(range.first_group[axis] % setup.max_grid[axis], 0U);
      EXPECT_EQ(call.grid[axis], std::min(setup.max_grid[axis], range.groups[axis] - range.first_group[axis]));
    }
    EXPECT_TRUE(corners.insert(range.first_group).second);
    groups += std::size_t{call.grid[0]} * call.grid[1] * call.grid[2];
  } while (calls.advance());
  EXPECT_EQ(groups, 1001U * 15 * 15);
}

}  // namespace
}  // namespace clmux::server::cuda::test
