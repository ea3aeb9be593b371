#include "server/kubernetes/shares.hpp"

#include "tests/support/mentions.hpp"

namespace clmux::kubernetes {
namespace {

using limit_texts = std::map<std::string, std::string>;

/// Each of its eight shares has 512 MiB.
v1::DeviceList one_device(v1::DeviceType type) {
  constexpr std::uint32_t cl_device_global_mem_size = 0x101F;
  v1::DeviceList all;
  v1::Device& device = *all.add_devices();
  device.set_id("only");
  device.set_type(type);
  (*device.mutable_numbers())[cl_device_global_mem_size] = std::uint64_t{4} << 30;
  return all;
}

common::result<v1::MakeGrantRequest> terms_on(v1::DeviceType type, std::size_t count, const std::string& name_space) {
  settings chosen;
  chosen.sharing_namespaces.emplace_back("team");
  const v1::DeviceList devices = one_device(type);
  share_set shares;
  for (const auto& each : offer_shares(chosen, devices, {})) {
    if (shares.size() < count) shares.insert(each.first);
  }
  return terms_for(chosen, devices, shares, name_space);
}

limit_texts limits_in(const v1::MakeGrantRequest& terms) {
  limit_texts limits;
  for (const v1::LimitText& each : terms.limits()) limits[each.key()] = each.value();
  return limits;
}

TEST(pod_shares, pay_for_a_context_on_a_gpu_and_allow_one_further_worker) {
  const limit_texts on_gpu{
      {"user_memory", std::to_string((1024 - 600) << 20) + " B"}, {"user_workers", "2"}, {"weight", "2"}};
  EXPECT_EQ(limits_in(terms_on(v1::DEVICE_TYPE_GPU, 2, "shop").value()), on_gpu);
  const limit_texts on_cpu{{"user_memory", std::to_string(512 << 20) + " B"}, {"weight", "1"}};
  EXPECT_EQ(limits_in(terms_on(v1::DEVICE_TYPE_CPU, 1, "shop").value()), on_cpu);
}

TEST(pod_shares, stay_listed_as_unhealthy_when_their_device_has_gone) {
  const settings chosen;
  const v1::DeviceList devices = one_device(v1::DEVICE_TYPE_GPU);
  v1::Status status;
  status.add_devices()->set_serving(true);
  const share_health healthy = offer_shares(chosen, devices, status);
  const share_health gone = offer_shares(chosen, {}, {}, healthy);
  ASSERT_EQ(gone.size(), 8U);
  for (const auto& each : gone) EXPECT_TRUE(healthy.at(each.first) && !each.second) << each.first;
  EXPECT_EQ(offer_shares(chosen, devices, status, gone), healthy);
}

TEST(pod_shares, are_refused_if_the_context_would_take_them_all) {
  const auto terms = terms_on(v1::DEVICE_TYPE_GPU, 1, "shop");
  ASSERT_FALSE(terms.has_value());
  EXPECT_TRUE(clmux::test::mentions(terms.error().message, {"512 MiB", "600 MiB", "ask for more"}));
}

TEST(pod_shares, set_no_limit_on_the_workers_that_a_namespace_shares) {
  const v1::MakeGrantRequest terms = terms_on(v1::DEVICE_TYPE_GPU, 2, "team").value();
  EXPECT_EQ(terms.domain(), "namespace:team");
  EXPECT_FALSE(limits_in(terms).contains("user_workers"));
}

}  // namespace
}  // namespace clmux::kubernetes
