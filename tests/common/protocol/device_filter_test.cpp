#include "common/protocol/device_filter.hpp"

#include <gtest/gtest.h>

namespace clmux::common {
namespace {

TEST(device_filter, a_list_picks_what_any_of_its_items_picks) {
  v1::Device device;
  device.set_index(2);
  device.set_type(v1::DEVICE_TYPE_CPU);
  device.set_name("llvmpipe (LLVM 15, 256 bits)");
  for (const char* list :
       {"", "2", "0,2", "2,0", " gpu , CPU ", "0,,pipe", "0,llvmpipe (LLVM 15, 256 bits)", "15, 256"})
    EXPECT_TRUE(matches_any(device, list)) << list;
  for (const char* list : {"0,1", "0,", "gpu,22", "llvmpipe (LLVM 15, 128 bits)"})
    EXPECT_FALSE(matches_any(device, list)) << list;
}

}  // namespace
}  // namespace clmux::common
