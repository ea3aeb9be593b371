#include <random>

#include "server/device/cuda/ptx/edit.hpp"
#include "tests/server/device/cuda/fake_driver.hpp"
#include "tests/support/mentions.hpp"

namespace clmux::server::cuda::test {
namespace {

using clmux::test::mentions;
using kind = ptx::parameter::kind;

ptx::edited_module edited(const std::string& text) { return ptx::edit_for_cuda(text).value(); }

std::string replaced(std::string text, const std::string& old, const std::string& instead) {
  return text.replace(text.find(old), old.size(), instead);
}

std::string obstacle_in(const std::string& text, const char* kernel) {
  const auto made =
      ptx::edit_for_cuda(text).and_then([&](const ptx::edited_module& all) { return all.kernels.at(kernel); });
  return made ? "" : made.error().message;
}

TEST(ptx_edits, leave_nothing_that_only_the_opencl_driver_knows) {
  for (const char* name : {"items", "arguments", "images", "printing"}) {
    const std::string text = edited(sample(name)).text;
    for (const char* word :
         {"texmode_independent", "%envreg", ".metadata", ".ptr .const", ".ptr .shared", "ref ", "\n.entry"})
      EXPECT_EQ(text.find(word), std::string::npos) << word << " in " << name;
  }
}

TEST(ptx_edits, give_the_range_to_the_kernels_that_read_it_and_through_them_to_functions) {
  const ptx::edited_module made = edited(sample("items"));
  EXPECT_TRUE(made.kernels.at("outlined")->takes_range);
  EXPECT_FALSE(edited(sample("arguments")).kernels.at("values")->takes_range);
  EXPECT_TRUE(mentions(made.text,
                       {"ld.param.b32 %r16, [clmux_ptx_range+36];", "ld.shared.b32 %r6, [clmux_ptx_range_copy+16];"}));
  // Only one kernel calls the function.
  const std::string copy = "st.shared.b32 [clmux_ptx_range_copy+36]";
  EXPECT_EQ(made.text.find(copy), made.text.rfind(copy));
  EXPECT_GT(made.text.find(copy), made.text.find(".entry outlined("));
}

TEST(ptx_edits, describe_every_kind_of_parameter) {
  const ptx::edited_module made = edited(sample("arguments"));
  const ptx::parameter pointer{kind::pointer};
  const auto value = [](std::size_t size) { return ptx::parameter{kind::value, size}; };
  EXPECT_EQ(made.kernels.at("spaces")->parameters,
            (std::vector{pointer, pointer, {kind::local, 0, 4}, {kind::local, 0, 32}, value(4)}));
  EXPECT_EQ(made.kernels.at("values")->parameters,
            (std::vector{pointer, value(1), value(2), value(16), value(24), value(128), value(2), pointer}));
  EXPECT_TRUE(made.kernels.at("nothing")->parameters.empty());
  EXPECT_TRUE(mentions(
      made.text, {"add.s64 %rd3, %rd3, clmux_ptx_base;", "add.s64 %rd4, %rd4, clmux_ptx_base;", ".reqntid 4, 2, 1"}));
}

TEST(ptx_edits, move_constant_memory_only_if_a_kernel_takes_a_pointer_to_it) {
  const std::string moved = edited(sample("arguments")).text;
  EXPECT_EQ(moved.find(".const"), std::string::npos);
  EXPECT_TRUE(mentions(moved, {".global .align 4 .b8 table[16]", "ld.global.nc.u32"}));
  const std::string kept = edited(replaced(sample("arguments"), ".ptr .const", ".ptr .global")).text;
  EXPECT_TRUE(mentions(kept, {".const .align 4 .b8 table[16]", "ld.const.u32"}));
}

TEST(ptx_edits, cost_a_program_only_the_kernels_that_use_images) {
  const ptx::edited_module made = edited(sample("images"));
  for (const char* name : {"reads", "samples", "writes"})
    EXPECT_EQ(obstacle_in(sample("images"), name), "uses images or samplers");
  EXPECT_EQ(made.kernels.at("ignores")->parameters.front().what, kind::unused);
  EXPECT_TRUE(made.kernels.at("plain"));
}

TEST(ptx_edits, keep_only_the_formats_that_both_drivers_print) {
  const std::string text = sample("printing");
  EXPECT_TRUE(mentions(obstacle_in(text, "vectors"), {"prints vectors"}));
  EXPECT_TRUE(mentions(obstacle_in(text, "scalars"), {"short integers"}));
  EXPECT_EQ(obstacle_in(text, "quiet"), "");
  // "%hhd" becomes "%lld", and "%%v" is still there.
  const std::string plain = replaced(text, "104, 104", "108, 108");
  EXPECT_EQ(obstacle_in(plain, "scalars"), "");
  EXPECT_TRUE(mentions(edited(plain).text, {".extern .func"}));
}

TEST(ptx_edits, refuse_what_they_do_not_know) {
  const std::vector<std::array<std::string, 2>> changes{
      {"%envreg3", "%envreg10"},
      {"mov.b32 \t%r11, %envreg3;", "add.s32 %r11, %envreg3, 1;"},
      {"mov.u32 \t%r3, %tid.x;", "mov.u32 %r3, %dynamic_smem_size;"},
      {"bar.sync \t0;", "griddepcontrol.wait;"},
      {"ld.const.u32 \t%r2, [%rd4];", "ld.volatile.const.u32 %r2, [%rd4];"},
      {"ld.param.u64 \t%rd3, [spaces_param_2];", "mov.u64 %rd3, spaces_param_2;"},
      {".ptr .shared .align 32", ".ptr .shared .align 4096"},
      {".ptr .shared .align 32", ".ptr .local .align 32"},
      {".address_size 64", ".address_size 32"},
      {", texmode_independent", ", texmode_independent, debug"},
      {"spaces_$_own[20]", "clmux_ptx_local[20]"},
      {".const .align 4 .b8 table", ".file 1 \"a.cl\"\n.const .align 4 .b8 table"},
      {"\tpick, ", "\tvalues, "}};
  ASSERT_EQ(obstacle_in(sample("arguments"), "spaces"), "");
  for (const auto& [old, instead] : changes)
    EXPECT_NE(obstacle_in(replaced(sample("arguments"), old, instead), "spaces"), "") << instead;
  EXPECT_EQ(obstacle_in("ELF", "spaces"), "its binary is not PTX");
}

TEST(ptx_edits, take_no_comment_for_code_and_any_line_ending) {
  std::string text = replaced(sample("arguments"), "bar.sync \t0;", "/* %envreg12 */ bar.sync 0; // tex.2d");
  for (std::size_t at = 0; (at = text.find('\n', at)) != std::string::npos; at += 2) text.insert(at, "\r");
  EXPECT_EQ(obstacle_in(text, "spaces"), "");
}

TEST(ptx_edits, never_pass_a_range_register_on_from_damaged_text) {
  std::mt19937 random{14};  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  const std::string whole = sample("arguments");
  int edits = 0;
  for (int round = 0; round < 300; ++round) {
    std::string text = whole;
    text.erase(random() % text.size(), round % 10 == 0 ? text.size() : random() % 12);
    const auto made = ptx::edit_for_cuda(text);
    if (!made) continue;
    ++edits;
    EXPECT_EQ(made->text.find("%envreg"), std::string::npos) << text;
  }
  EXPECT_GT(edits, 100);
}

}  // namespace
}  // namespace clmux::server::cuda::test
