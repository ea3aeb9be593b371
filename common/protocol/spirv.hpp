#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace clmux::common {

/// Whether it starts as a SPIR-V module does. The others are for code that does.
bool is_spirv(std::string_view code);

bool spirv_calls_printf(std::string_view code);
/// The bytes of the specialization constant with that SpecId; 0 if there is none.
std::size_t specialization_size(std::string_view code, std::uint32_t id);

}  // namespace clmux::common
