// Forms that SYCL 2020 allows, and that need no daemon.

#include <gtest/gtest.h>
#include <clmux/clmux.hpp>

namespace clmux::test {
namespace {

static_assert(is_property_of_v<property::queue::enable_profiling, queue>);
static_assert(is_property_of_v<property::no_init, accessor<int>> &&
              is_property_of_v<property::no_init, host_accessor<int>>);
static_assert(is_property_of_v<property::buffer::mem_channel, buffer<int, 2>>);
static_assert(!is_property_of_v<property::queue::in_order, buffer<int>> && !is_property_of_v<property::no_init, queue>);
static_assert(!std::is_convertible_v<local_accessor<const int>, local_accessor<int>>);

TEST(sycl_forms, a_buffer_of_bool_is_made_from_iterators) {
  const std::vector flags{true, false, true};
  buffer data{flags.begin(), flags.end()};
  const host_accessor seen{data, read_only};
  EXPECT_EQ(std::vector<bool>(seen.begin(), seen.end()), flags);
}

TEST(sycl_forms, a_buffer_deduces_its_allocator) {
  struct own : std::allocator<int> {};
  std::vector<int> values(4);
  const buffer from_iterators{values.begin(), values.end(), own{}};
  const buffer from_pointer{values.data(), range<2>{2, 2}, own{}};
  const buffer from_container{values, own{}, {property::buffer::mem_channel{1}}};
  const buffer with_no_allocator{values, property_list{}};
  static_assert(std::is_same_v<decltype(from_iterators), const buffer<int, 1, own>>);
  static_assert(std::is_same_v<decltype(from_pointer), const buffer<int, 2, own>>);
  static_assert(std::is_same_v<decltype(from_container), const buffer<int, 1, own>>);
  static_assert(std::is_same_v<decltype(with_no_allocator), const buffer<int>>);
  EXPECT_TRUE(from_container.has_property<property::buffer::mem_channel>());
}

TEST(sycl_forms, a_local_accessor_becomes_const_and_has_properties) {
  const local_accessor<int> plain;
  const local_accessor<const int> constant = plain;
  EXPECT_EQ(std::hash<local_accessor<const int>>{}(constant), std::hash<local_accessor<int>>{}(plain));
  EXPECT_FALSE(constant.has_property<property::no_init>());
}

}  // namespace
}  // namespace clmux::test
