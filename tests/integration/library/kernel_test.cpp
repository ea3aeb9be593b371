// Devices, programs, launches, and what is wrong with each of them.

#include <unistd.h>

#include <algorithm>
#include <unordered_set>

#include "tests/integration/library/fixture.hpp"

namespace clmux::test {
namespace {

using devices = library_test;
using programs = library_test;
using launches = library_test;

TEST_F(devices, a_device_and_its_platform_describe_themselves) {
  EXPECT_FALSE(target.get_info<info::device::name>().empty());
  EXPECT_EQ(target.get_info<info::device::name>().find('\0'), std::string::npos);
  EXPECT_FALSE(target.get_info<info::device::vendor>().empty());
  EXPECT_FALSE(target.get_info<info::device::driver_version>().empty());
  EXPECT_TRUE(target.get_info<info::device::is_available>());
  EXPECT_GE(target.get_info<info::device::max_compute_units>(), 1U);
  EXPECT_GE(target.get_info<info::device::global_mem_size>(), target.get_info<info::device::max_mem_alloc_size>());
  EXPECT_GE(target.get_info<info::device::local_mem_size>(), 1024U);
  EXPECT_GE(target.get_info<info::device::mem_base_addr_align>(), 512U) << "it is in bits";
  const range<3> sizes = target.get_info<info::device::max_work_item_sizes<3>>();
  EXPECT_EQ(target.get_info<info::device::max_work_item_sizes<1>>()[0], sizes[2]);
  EXPECT_LE(sizes[2], target.get_info<info::device::max_work_group_size>());

  const platform driver = target.get_platform();
  EXPECT_TRUE(driver == target.get_info<info::device::platform>());
  EXPECT_FALSE(driver.get_info<info::platform::name>().empty());
  EXPECT_TRUE(mentions(driver.get_info<info::platform::version>(), {"OpenCL"}));
  EXPECT_TRUE(driver == platform::get_platforms().at(0));
  EXPECT_TRUE(target == driver.get_devices().at(0));
}

TEST_F(devices, aspects_and_extensions_agree_with_the_other_queries) {
  const auto type = target.get_info<info::device::device_type>();
  EXPECT_EQ(target.is_cpu(), type == info::device_type::cpu);
  EXPECT_EQ(target.is_gpu(), type == info::device_type::gpu);
  EXPECT_TRUE(device::get_devices(type).at(0) == target);
  EXPECT_TRUE(device::get_devices(info::device_type::custom).empty());
  for (const aspect each : target.get_info<info::device::aspects>()) EXPECT_TRUE(target.has(each));
  for (const auto& each : target.get_info<info::device::extensions>()) EXPECT_TRUE(target.has_extension(each)) << each;
  EXPECT_FALSE(target.has_extension("cl_khr"));
  EXPECT_EQ(target.has(aspect::fp64), target.has_extension("cl_khr_fp64"));
  EXPECT_TRUE(target.has(aspect::online_compiler));
  EXPECT_TRUE(target.get_platform().has(aspect::queue_profiling));
  EXPECT_FALSE(target.has(aspect::image));
}

TEST_F(devices, a_selector_takes_the_highest_score_and_never_a_negative_one) {
  const device last = device::get_devices().back();
  EXPECT_TRUE(device{[&](const device& candidate) { return candidate == last ? 2 : 1; }} == last);
  EXPECT_TRUE(device{aspect_selector(aspect::online_compiler)} == device{});
  EXPECT_TRUE(queue{}.get_device() == device{default_selector_v});
  EXPECT_TRUE(throws(errc::runtime, [] { const device none{[](const device&) { return -1; }}; }));
  const queue unbound{aspect_selector({aspect::cpu, aspect::gpu})};
  EXPECT_TRUE(throws(errc::runtime, [&] { static_cast<void>(unbound.get_context()); }));
}

template <typename T>
void expect_reference_semantics(const T& one, const T& other) {
  const std::vector<T> copies(2, one);
  EXPECT_TRUE(copies[0] == one && copies[0] != other);
  EXPECT_EQ((std::unordered_set<T>{one, copies[0], copies[1], other}.size()), 2U);
}

TEST_F(devices, copies_of_a_handle_are_equal_and_hash_alike) {
  buffer<word> data{4};
  expect_reference_semantics(q, make_queue());
  expect_reference_semantics(context{target}, context{target});
  expect_reference_semantics(data, buffer<word>{4});
  expect_reference_semantics(accessor{data}, accessor{data});
  expect_reference_semantics(advance, add);
  expect_reference_semantics(advance.get_kernel_bundle(), spin.get_kernel_bundle());
  expect_reference_semantics(on_host(q, [] {}), on_host(q, [] {}));
  EXPECT_EQ((std::unordered_set<device>{target, device::get_devices().at(0), q.get_device()}.size()), 1U);
}

TEST_F(devices, the_contexts_of_one_device_share_kernels_and_one_session) {
  const context own{target};
  queue other{own, target, errors.collector()};
  EXPECT_TRUE(other.get_info<info::queue::context>() == own);
  EXPECT_TRUE(own.get_info<info::context::devices>() == std::vector{target});
  buffer<word> data = buffer_of({1, 2});
  launch(other, advance, data, word{1});
  EXPECT_EQ(contents(data), (words{4, 7}));
  EXPECT_LE(session_count(::getpid()), device::get_devices().size());
  EXPECT_TRUE(throws(errc::feature_not_supported, [] { const context none{std::vector<device>{}}; }));
}

TEST_F(programs, a_bundle_describes_its_kernels) {
  const auto bundle = advance.get_kernel_bundle();
  auto names = bundle.get_kernel_names();
  std::sort(names.begin(), names.end());
  EXPECT_EQ(names, (std::vector<std::string>{"add", "advance", "blend", "echo", "locate", "sum_eights"}));
  EXPECT_TRUE(bundle.has_kernel("add"));
  EXPECT_FALSE(bundle.has_kernel("place"));
  EXPECT_EQ(add.get_info<info::kernel::function_name>(), "add");
  EXPECT_EQ(add.get_info<info::kernel::num_args>(), 3U);
  EXPECT_GE(add.get_info<info::kernel_device_specific::work_group_size>(target), 1U);
  EXPECT_TRUE(bundle.get_kernel("sum_eights").get_info<info::kernel_device_specific::compile_work_group_size>(target) ==
              range(1, 1, 8));
}

TEST_F(programs, an_unknown_kernel_name_lists_the_known_ones) {
  EXPECT_TRUE(throws(errc::invalid, [&] { common_kernel(q, "subtract"); }, {"subtract", "advance", "sum_eights"}));
}

TEST_F(programs, a_source_that_does_not_compile_throws_the_log_each_time) {
  const auto build = [&] { build_source(q.get_context(), "kernel void k(global int* out) { *out = undeclared_x; }"); };
  EXPECT_TRUE(throws(errc::build, build, {"undeclared_x"}));
  EXPECT_TRUE(throws(errc::build, build, {"undeclared_x"}));
}

/// The value of `expression` in a kernel that follows `preamble`.
word evaluate(queue& target, const std::string& preamble, const std::string& expression, const std::string& options) {
  const std::string source = preamble + "\nkernel void k(global uint* out, uint unused) { *out = " + expression + "; }";
  buffer<word> out{1};
  launch(target, build_source(target.get_context(), source, options).get_kernel("k"), out, word{0});
  return contents(out).at(0);
}

TEST_F(programs, one_source_with_other_options_is_another_program) {
  EXPECT_EQ(evaluate(q, "", "VALUE", "-DVALUE=1"), 1U);
  EXPECT_EQ(evaluate(q, "", "VALUE", "-D VALUE=2"), 2U);
}

TEST_F(programs, a_source_saved_with_a_byte_order_mark_and_crlf_builds) {
  EXPECT_EQ(evaluate(q, "\xEF\xBB\xBF#define VALUE \\\r\n  6\r\n\r", "VALUE", ""), 6U);
}

TEST_F(programs, includes_are_found_in_given_directories_and_through_macros_and_are_read_anew) {
  const temporary_directory root;
  std::filesystem::create_directories(root.path() / "first/nested");
  std::filesystem::create_directories(root.path() / "second");
  const auto save = [&](const char* name, const char* text) { static_cast<void>(root.write(name, text)); };
  save("first/nested/outer.h", "#include \"inner.h\"\n");
  save("first/nested/inner.h", "#define ONES 1\n");
  save("first/tens.h", "#define TENS 20\n");
  save("second/tens.h", "#define TENS 90\n");
  save("second/hundreds.cl", "#define HUNDREDS 300\n");
  const std::string preamble =
      "#include \"nested/outer.h\"\n#include <tens.h>\n"
      "#define QUOTE(x) #x\n#define FILE_OF(x) QUOTE(x)\n#include FILE_OF(CHOSEN)";
  const std::string base = root.path();
  const std::string options = "-I" + base + "/first -I " + base + "/second -DCHOSEN=hundreds.cl";
  EXPECT_EQ(evaluate(q, preamble, "ONES + TENS + HUNDREDS", options), 321U);
  save("first/nested/inner.h", "#define ONES 7\n");
  EXPECT_EQ(evaluate(q, preamble, "ONES + TENS + HUNDREDS", options), 327U);
}

TEST_F(programs, includes_are_found_in_the_working_directory_and_a_missing_one_is_named) {
  const temporary_directory root;
  static_cast<void>(root.write("here.h", "#define HERE 40\n"));
  static_cast<void>(root.write("chosen.h", "#define CHOSEN 2\n"));
  const auto before = std::filesystem::current_path();
  std::filesystem::current_path(root.path());
  word value = 0;
  EXPECT_NO_THROW(value = evaluate(q, "#include \"here.h\"\n#define F \"chosen.h\"\n#include F", "HERE + CHOSEN", ""));
  EXPECT_EQ(value, 42U);
  EXPECT_TRUE(throws(errc::build, [&] { evaluate(q, "#include \"absent.h\"", "0", ""); }, {"absent.h"}));
  std::filesystem::current_path(before);
}

TEST_F(launches, the_last_dimension_of_a_range_is_the_first_of_the_kernel) {
  const kernel locate = common_kernel(q, "locate");
  const auto located = [&](auto items, auto extent) {
    buffer<word, decltype(extent)::dimensions> out{extent};
    q.submit([&](handler& group) {
      group.set_arg(0, accessor{out, group, write_only, no_init});
      group.parallel_for(items, locate);
    });
    return contents(out);
  };
  EXPECT_EQ(located(range{3}, range{3}), (words{0, 1, 2}));
  EXPECT_EQ(located(range{2, 3}, range{2, 3}), (words{0, 1, 2, 100, 101, 102}));
  EXPECT_EQ(located(range{3, 1, 2}, range{3, 1, 2}), (words{0, 1, 10000, 10001, 20000, 20001}));
  EXPECT_EQ(located(nd_range<2>{{2, 3}, {1, 3}, {5, 7}}, range{2, 3}), (words{507, 508, 509, 607, 608, 609}));
}

TEST_F(launches, a_work_group_shares_its_local_accessor) {
  buffer<word> in = buffer_of(counting(24));
  buffer<word> sums{3};
  q.submit([&](handler& group) {
    group.set_args(accessor{in, group, read_only}, accessor{sums, group, write_only}, local_accessor<word>{8, group});
    group.parallel_for(nd_range<1>{24, 8}, common_kernel(q, "sum_eights"));
  });
  EXPECT_EQ(contents(sums), (words{28, 92, 156}));
}

struct weights {
  word scale;
  std::uint16_t bias;
  word shift;
};

/// Launches the kernel `echo`, whose first argument is its result.
template <typename... Args>
words echo(queue& target, const Args&... args) {
  buffer<word> out{5};
  target.submit([&](handler& group) {
    group.set_args(accessor{out, group, write_only, no_init}, args...);
    group.single_task(common_kernel(target, "echo"));
  });
  return contents(out);
}

constexpr std::uint8_t small = 200;
constexpr std::uint64_t serial = std::uint64_t{9} << 32;
constexpr weights tuning{100, 20, 3};

TEST_F(launches, scalars_structs_constant_memory_and_null_reach_the_kernel) {
  EXPECT_EQ(echo(q, small, serial, tuning, 2.5F, nullptr), (words{200, 9, 123, 10, 404}));
  word* table = malloc_device<word>(2, q);
  q.fill(table, word{77}, 2).wait();
  EXPECT_EQ(echo(q, small, serial, tuning, 2.5F, table).at(4), 77U);
  free(table, q);
}

TEST_F(launches, g11_wrong_arguments_throw_naming_the_kernel_and_the_argument_and_the_worker_lives) {
  const pid_t worker = worker_of(::getpid());
  const auto refused = [&](const char* parameter, const auto&... args) {
    return throws(errc::kernel_argument, [&] { echo(q, args...); }, {"echo", parameter});
  };
  const words ordinary(2);
  EXPECT_TRUE(refused("table", small, serial, tuning, 2.5F, std::uint64_t{0x1000})) << "an integer for a pointer";
  EXPECT_TRUE(refused("argument 5", small, serial, tuning, 2.5F, ordinary.data())) << "a pointer that is not USM";
  EXPECT_TRUE(refused("serial", small, nullptr, tuning, 2.5F, nullptr)) << "a pointer for an integer";
  EXPECT_TRUE(refused("table", small, serial, tuning, 2.5F)) << "too few";
  EXPECT_TRUE(refused("6", small, serial, tuning, 2.5F, nullptr, 1)) << "too many";
  EXPECT_TRUE(refused("small", 200, serial, tuning, 2.5F, nullptr)) << "an int for a uchar";
  EXPECT_TRUE(refused("ratio", small, serial, tuning, 2.5, nullptr)) << "a double for a float";
  EXPECT_TRUE(refused("serial", small, word{9}, tuning, 2.5F, nullptr)) << "too small for a typedef";
  EXPECT_TRUE(refused("tuning", small, serial, serial, 2.5F, nullptr)) << "too small for a struct";
  EXPECT_TRUE(refused("tuning", small, serial, std::array<word, 4>{}, 2.5F, nullptr)) << "too large for a struct";
  EXPECT_TRUE(q.khr_empty());
  EXPECT_EQ(echo(q, small, serial, tuning, 2.5F, nullptr).at(2), 123U);
  EXPECT_EQ(worker_of(::getpid()), worker);
}

TEST_F(launches, g11_a_skipped_argument_and_impossible_local_memory_throw) {
  const kernel sum_eights = common_kernel(q, "sum_eights");
  buffer<word> data{8};
  const auto submit_with = [&](const std::function<void(handler&)>& set_rest) {
    return [&, set_rest] {
      q.submit([&](handler& group) {
        group.set_arg(0, accessor{data, group});
        set_rest(group);
        group.parallel_for(nd_range<1>{8, 8}, sum_eights);
      });
    };
  };
  const auto scratch = [&](std::size_t count, bool skip) {
    return submit_with([=](handler& group) {
      if (!skip) group.set_arg(1, nullptr);
      group.set_arg(2, local_accessor<word>{count, group});
    });
  };
  EXPECT_TRUE(throws(errc::kernel_argument, scratch(8, true), {"sum_eights", "argument 1"}));
  EXPECT_TRUE(throws(errc::kernel_argument, scratch(std::size_t{1} << 30, false), {"local memory"}));
  EXPECT_THROW(scratch(std::size_t{1} << 62, false)(), exception) << "its size overflows";
  EXPECT_TRUE(throws(errc::kernel_argument, submit_with([](handler& group) { group.set_arg(-1, 0); })));
  EXPECT_TRUE(throws(errc::kernel_argument, submit_with([](handler& group) { group.set_arg(1 << 30, 0); })));
}

TEST_F(launches, g5_a_thousand_impossible_work_groups_throw_and_leak_nothing) {
  {
    const std::size_t too_many = target.get_info<info::device::max_work_group_size>() * 2;
    buffer<word> data = buffer_of(counting(64));
    const nd_range<1> impossible[] = {{too_many, too_many}, {64, 7}, {64, 0}};
    for (std::size_t attempt = 0; attempt < 1000; ++attempt) {
      buffer<word> fresh{64};
      const auto describe = [&](handler& group) {
        group.set_args(accessor{attempt % 2 == 0 ? data : fresh, group}, word{1});
        group.parallel_for(impossible[attempt % 3], advance);
      };
      ASSERT_TRUE(throws(errc::nd_range, [&] { q.submit(describe); }, {"advance"}));
    }
    EXPECT_TRUE(q.khr_empty());
    launch(q, advance, data, word{2});
    EXPECT_EQ(contents(data), advanced(counting(64), 2));
  }
  EXPECT_TRUE(workers_become_empty());
}

TEST_F(launches, g5_a_work_group_other_than_the_required_one_throws) {
  const auto describe = [&](handler& group) {
    group.set_args(nullptr, nullptr, local_accessor<word>{8, group});
    group.parallel_for(nd_range<1>{8, 4}, common_kernel(q, "sum_eights"));
  };
  EXPECT_TRUE(throws(errc::nd_range, [&] { q.submit(describe); }, {"sum_eights", "8"}));
}

TEST_F(launches, a_command_group_that_throws_or_has_two_actions_adds_nothing) {
  buffer<word> data = buffer_of({1});
  const auto fill_then = [&](const std::function<void(handler&)>& more) {
    q.submit([&](handler& group) {
      group.fill(accessor{data, group}, word{9});
      more(group);
    });
  };
  EXPECT_TRUE(throws(errc::invalid, [&] { fill_then([](handler& group) { group.host_task([] {}); }); }));
  EXPECT_THROW(fill_then([](handler&) { throw std::logic_error{"the user's own"}; }), std::logic_error);
  EXPECT_TRUE(q.khr_empty());
  EXPECT_EQ(contents(data), words{1});
}

TEST_F(devices, a_kernel_with_no_parameters_runs_and_leaves_its_neighbours_checked) {
  const auto bundle =
      build_source(q.get_context(), "kernel void none(void) {} kernel void one(global uint* out) { *out = 1; }");
  q.single_task(bundle.get_kernel("none")).wait();
  EXPECT_TRUE(throws(errc::kernel_argument, [&] { q.single_task(bundle.get_kernel("one"), 5L); }, {"out"}));
}

TEST_F(devices, short_kernels_that_share_a_batch_keep_their_order_and_their_own_arguments) {
  buffer<word> data = buffer_of({1});
  words model{1};
  for (word term = 0; term < 3000; ++term) {
    launch(q, advance, data, term);
    model = advanced(model, term);
  }
  EXPECT_EQ(contents(data), model);
}

}  // namespace
}  // namespace clmux::test
