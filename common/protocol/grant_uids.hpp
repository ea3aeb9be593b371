#pragma once

#include <cstdint>

namespace clmux::common {

// A grant's clients are known by a uid of the grant's own, from a range that is far above those that systems give out.
// The first uid belongs to no grant: the accounts of grants that ended long ago are merged into it.
inline constexpr std::uint32_t first_grant_uid = 0xE000'0000;
inline constexpr std::uint32_t last_grant_uid = 0xEFFF'FFFF;

constexpr bool is_grant_uid(std::uint32_t uid) { return uid >= first_grant_uid && uid <= last_grant_uid; }

}  // namespace clmux::common
