#pragma once

#include "clmux/v1/status.pb.h"

namespace clmux::common {

/// Adds what `after` has more than `before`. Each is a `v1::Tally` or a `v1::SessionUsage`.
template <typename Counts>
void add_growth(v1::Tally& sum, const Counts& before, const Counts& after) {
  const auto growth = [](std::uint64_t from, std::uint64_t to) { return to > from ? to - from : 0; };
  if constexpr (requires { after.sessions(); })
    sum.set_sessions(sum.sessions() + growth(before.sessions(), after.sessions()));
  sum.set_launches(sum.launches() + growth(before.launches(), after.launches()));
  sum.set_device_time_ns(sum.device_time_ns() + growth(before.device_time_ns(), after.device_time_ns()));
  sum.set_waiting_ns(sum.waiting_ns() + growth(before.waiting_ns(), after.waiting_ns()));
  sum.set_uploaded_bytes(sum.uploaded_bytes() + growth(before.uploaded_bytes(), after.uploaded_bytes()));
  sum.set_downloaded_bytes(sum.downloaded_bytes() + growth(before.downloaded_bytes(), after.downloaded_bytes()));
  sum.set_builds(sum.builds() + growth(before.builds(), after.builds()));
  sum.set_build_time_ns(sum.build_time_ns() + growth(before.build_time_ns(), after.build_time_ns()));
}

inline void add(v1::Tally& sum, const v1::Tally& more) { add_growth(sum, v1::Tally::default_instance(), more); }

}  // namespace clmux::common
