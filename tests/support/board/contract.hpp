#pragma once

#include <string_view>

/// What the layer and the tests that set it up agree on.
namespace clmux::test::board {

// Environment variables. The layer reads them at each use, so one process can meet several boards in turn.
inline constexpr const char* directory_variable = "CLMUX_BOARD_DIR";
inline constexpr const char* locations_variable = "CLMUX_BOARD_LOCATIONS";        // 0 or 1
inline constexpr const char* out_of_order_variable = "CLMUX_BOARD_OUT_OF_ORDER";  // 0 or 1
inline constexpr const char* compiler_variable = "CLMUX_BOARD_COMPILER";          // 0 or 1
inline constexpr const char* memories_variable = "CLMUX_BOARD_MEMORIES";          // NAME BYTES NAME BYTES ...
inline constexpr const char* reprogram_variable = "CLMUX_BOARD_REPROGRAM_MS";

/// An image is this header and then OpenCL C. The bytes that no text has catch whoever treats a binary as a string.
inline constexpr std::string_view image_header{"\177BOARD\0\377", 8};

inline constexpr const char* lock_file = "lock";

/// One line per event: the pid, then one of these. A buffer's number is unique within its process.
///
///     context_created | context_refused | context_released
///     queue_created PROPERTIES | queue_released
///     buffer_created BUFFER BYTES LOCATION|none CHANNEL|none | buffer_released BUFFER
///     allocated BUFFER BYTES LOCATION | retargeted BUFFER FROM TO | migrated BUFFER FROM TO
///     launched KERNEL | failed KERNEL | reprogrammed KERNEL
///     violation TEXT
inline constexpr const char* journal_file = "journal";

}  // namespace clmux::test::board
