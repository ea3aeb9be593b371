#pragma once

// The packed form of a node, from protocol version 2. It is an entry that costs a few copies to write and to read,
// where a `v1::Entry` costs an allocation for each argument. Integers are in the host's byte order, with no padding.
//
//   1 byte    0, with which no protobuf message starts
//   8 bytes   `v1::Entry::sequence`
//   then the fields of `node_header`, and those of the command, in the order of `fields` in packing.cpp.
//
// A bool is one byte. A list or a string is its count as four bytes, and then its elements. A command starts with one
// byte, its position in `command`. An `argument`, a `copy` and a `transfer` are their structs' own bytes.

#include "common/protocol/commands.hpp"

namespace clmux::wire {

inline bool is_packed(std::string_view entry) { return !entry.empty() && entry.front() == '\0'; }

/// The result lies in `scratch`, which keeps its memory for the next call.
std::string_view pack(std::uint64_t sequence, const node_header& header, const command& work, std::string& scratch);

/// For any bytes at all. False unless they are one whole node, whose arguments lie within its data.
[[nodiscard]] bool unpack(std::string_view entry, std::uint64_t& sequence, node& into);

}  // namespace clmux::wire
