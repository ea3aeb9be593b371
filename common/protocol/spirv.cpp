#include "common/protocol/spirv.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <span>
#include <vector>

namespace clmux::common {
namespace {

constexpr std::size_t spirv_header_words = 5;

enum class spirv_opcode : std::uint32_t {
  extended_instruction = 12,
  bool_type = 20,
  int_type = 21,
  float_type = 22,
  true_constant = 48,
  false_constant = 49,
  constant = 50,
  decorate = 71,
};

/// Calls `visit(opcode, operands)` for each. An instruction's first word is its length in words, then its opcode.
template <typename Visit>
void for_each_instruction(std::string_view code, Visit visit) {
  std::vector<std::uint32_t> words(code.size() / 4);
  std::memcpy(words.data(), code.data(), words.size() * 4);
  for (auto rest = std::span{words}.subspan(spirv_header_words); !rest.empty();) {
    const std::size_t length = std::clamp<std::size_t>(rest[0] >> 16, 1, rest.size());
    visit(spirv_opcode{rest[0] & 0xffff}, rest.subspan(1, length - 1));
    rest = rest.subspan(length);
  }
}

}  // namespace

bool is_spirv(std::string_view code) {
  return code.size() >= 4 * spirv_header_words && code.size() % 4 == 0 && code.starts_with("\x03\x02\x23\x07");
}

bool spirv_calls_printf(std::string_view code) {
  constexpr std::uint32_t opencl_printf = 184;
  bool calls = false;
  for_each_instruction(code, [&](spirv_opcode opcode, std::span<const std::uint32_t> operands) {
    calls |= opcode == spirv_opcode::extended_instruction && operands.size() > 3 && operands[3] == opencl_printf;
  });
  return calls;
}

/// Decorations come before types, and types before constants.
std::size_t specialization_size(std::string_view code, std::uint32_t id) {
  constexpr std::uint32_t spec_id = 1;
  std::uint32_t decorated = 0;
  std::map<std::uint32_t, std::size_t> type_sizes;
  std::size_t size = 0;
  for_each_instruction(code, [&](spirv_opcode opcode, std::span<const std::uint32_t> operands) {
    const auto operand = [&](std::size_t index) { return index < operands.size() ? operands[index] : 0; };
    switch (opcode) {
      case spirv_opcode::decorate:
        if (operand(1) == spec_id && operand(2) == id) decorated = operand(0);
        break;
      case spirv_opcode::bool_type: type_sizes[operand(0)] = 1; break;
      case spirv_opcode::int_type:
      case spirv_opcode::float_type: type_sizes[operand(0)] = operand(1) / 8; break;
      case spirv_opcode::true_constant:
      case spirv_opcode::false_constant:
      case spirv_opcode::constant:
        if (operand(1) == decorated) size = type_sizes[operand(0)];
        break;
      default: break;
    }
  });
  return size;
}

}  // namespace clmux::common
