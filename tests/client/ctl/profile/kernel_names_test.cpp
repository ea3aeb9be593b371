#include "client/ctl/profile/kernel_names.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

namespace clmux::ctl {
namespace {

TEST(kernel_names, are_demangled_only_if_they_are_mangled) {
  EXPECT_EQ(demangled("_Z4blurPfi"), "blur(float*, int)");
  EXPECT_EQ(demangled("_ZTS6StreamIdE"), "Stream<double>");
  // The demangler would take the first for a type.
  for (const char* name : {"f", "blur", "_Z9cut", ""}) EXPECT_EQ(demangled(name), name);
}

TEST(kernel_names, lose_their_least_telling_parts_in_a_table) {
  EXPECT_EQ(short_name("_ZTSN4sycl3_V16detail19__pf_kernel_wrapperI5triadEE"), "__pf_kernel_wrapper<triad>");
  EXPECT_EQ(short_name("_ZTSZZ4mainENKUlRN4sycl3_V17handlerEE_clES2_EUlNS0_2idILi1EEEE0_"),
            "main::{lambda()#1}::operator()() const::{lambda()#2}");
  EXPECT_EQ(short_name("_ZTS6reduceI4plusI50" + std::string(50, 'x') + "EE"), "reduce<plus<...> >");
  const std::string cut = short_name("first" + std::string(200, '_') + "last");
  EXPECT_LE(cut.size(), 60U);
  EXPECT_TRUE(cut.starts_with("first") && cut.ends_with("last")) << cut;
}

TEST(kernel_names, stay_mangled_if_they_would_grow_beyond_reason) {
  // Each parameter is a pair of two of the one before.
  std::string name = "_Z1f1PIiiE";
  for (int level = 0; level < 10; ++level) {
    name += fmt::format("S_IS{0}_S{0}_E", level);
    EXPECT_EQ(demangled(name) == name, level >= 6) << level;
  }
  for (char level = 'A'; level <= 'H'; ++level) name += fmt::format("S_IS{0}_S{0}_E", level);
  EXPECT_EQ(demangled(name).size(), name.size());
}

}  // namespace
}  // namespace clmux::ctl
