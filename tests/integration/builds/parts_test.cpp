// What needs no driver.

#include <fstream>

#include <gtest/gtest.h>

#include "server/device/opencl/machine_code.hpp"
#include "server/worker/programs/program_store.hpp"
#include "tests/support/process.hpp"

namespace clmux::test {
namespace {

TEST(machine_code, ptx_has_variables_only_if_they_are_the_programs_own) {
  const std::string plain =
      "//\n.version 8.2\n.target sm_90, texmode_independent\n.const .align 4 .b8 table[4] = {1};\n"
      ".global .align 1 .b8 _$_str[3] = {37, 100, 0};\n.entry run()\n{\n\tld.global.u32 %r1, [%rd1];\n}\n";
  EXPECT_EQ(server::has_writable_data(plain), false);
  EXPECT_EQ(server::has_writable_data(plain + ".visible .global .align 4 .u32 total;"), true);
  EXPECT_EQ(server::has_writable_data(plain + ".global .align 4 .u32 run_$_last;\n"), true);
}

TEST(machine_code, a_damaged_elf_file_says_nothing) {
  const std::string start = "\177ELF\2";
  for (const std::string& damaged : {std::string{}, start, start + std::string(200, '\xff')})
    EXPECT_EQ(server::has_writable_data(damaged), std::nullopt);
}

class stored_programs : public testing::Test {
 protected:
  static internal::Compilation of_size(std::size_t size) {
    internal::Compilation made;
    made.set_binary(std::string(size, 'x'));
    return made;
  }

  temporary_directory files;
  server::program_store store{files.path(), {}, 1 << 20};
};

TEST_F(stored_programs, a_key_depends_on_each_part_and_on_the_driver) {
  EXPECT_NE(store.key({"ab", "c"}), store.key({"a", "bc"}));
  v1::Device upgraded;
  upgraded.set_driver_version("2");
  EXPECT_NE(store.key({"a"}), server::program_store(files.path(), upgraded, 1).key({"a"}));
}

TEST_F(stored_programs, a_file_that_is_changed_or_cut_is_passed_over) {
  const std::string key = store.key({"a"});
  store.keep(key, of_size(100));
  EXPECT_EQ(store.find(key).value().binary().size(), 100U);
  std::fstream{files.path() / key}.seekp(100).put('y');
  EXPECT_FALSE(store.find(key));
  resize_file(files.path() / key, 64);
  EXPECT_FALSE(store.find(key));
}

TEST_F(stored_programs, those_used_longest_ago_make_room) {
  const auto age = [&](const std::string& key, int hours) {
    last_write_time(files.path() / key, std::filesystem::file_time_type::clock::now() - std::chrono::hours{hours});
  };
  for (const char* key : {"used", "unused", "newer"}) store.keep(key, of_size(400 << 10));
  age("used", 3);
  age("unused", 2);
  age("newer", 1);
  EXPECT_TRUE(store.find("used"));
  store.keep("last", of_size(100 << 10));
  EXPECT_TRUE(store.find("used") && store.find("newer") && store.find("last"));
  EXPECT_FALSE(store.find("unused"));
}

}  // namespace
}  // namespace clmux::test
