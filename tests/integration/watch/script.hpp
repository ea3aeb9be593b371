#pragma once

#include <cstddef>

// What the client's step `known` does: behind a host task `first`, a chain of `advance` on one buffer that comes from
// the host, then one `add` of it into another, which the host task `last` reads.
namespace clmux::test::script {

inline constexpr std::size_t buffer_bytes = std::size_t{1} << 20;
inline constexpr int advances = 40;
/// The name of the `add` command.
inline constexpr const char* odd_name = "a \"b\" \\ &amp; \x1b[31m\n\xff";

// The same for the OpenCL program.
inline constexpr int transfers = 3;
inline constexpr std::size_t transfer_bytes = std::size_t{24} << 20;
inline constexpr int programs = 4;

}  // namespace clmux::test::script
