#pragma once

#include <cstddef>

#include "common/os/descriptor.hpp"

// The kernel gives out the lowest free number, so a descriptor's number shows how full the table is. Each kind of
// caller may keep only numbers below its own threshold. The numbers above the highest threshold are left for replacing
// workers.
namespace clmux::supervisor {

enum class claim { anonymous, slab, newcomer, returning_client, administration };

[[nodiscard]] bool may_keep(const common::descriptor& held, claim kind);
/// A duplicate whose number that kind of caller could not have kept. It is empty if there is no room.
[[nodiscard]] common::descriptor above_line(const common::descriptor& held, claim kind);
/// Whether `count` more descriptors could be opened and kept.
[[nodiscard]] bool may_open(std::size_t count, claim kind);

/// How many connections one user may have that wait to send a Hello; and how many that wait for a worker's exit report.
[[nodiscard]] std::size_t idle_connections_per_user();
[[nodiscard]] std::size_t administrative_connections_per_user();
/// How many connections above the threshold for newcomers may wait to send a Hello.
[[nodiscard]] std::size_t idle_connections_in_reserve();

/// What a caller is told when there is no room.
[[nodiscard]] common::error descriptor_shortage();

}  // namespace clmux::supervisor
