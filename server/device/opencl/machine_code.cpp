#include "server/device/opencl/machine_code.hpp"

#include <elf.h>

#include <algorithm>
#include <initializer_list>

namespace clmux::server {
namespace {

constexpr std::size_t nowhere = std::string_view::npos;

/// Empty past the end.
std::string_view from(std::string_view bytes, std::uint64_t offset) {
  return bytes.substr(std::min<std::uint64_t>(offset, bytes.size()));
}

/// Zeros past the end.
template <typename Record>
Record record_at(std::string_view bytes, std::uint64_t offset) {
  Record record{};
  from(bytes, offset).copy(reinterpret_cast<char*>(&record), sizeof record);
  return record;
}

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](std::string_view start) { return text.starts_with(start); });
}

std::optional<bool> elf_has_writable_data(std::string_view binary) {
  constexpr std::string_view mark = ELFMAG "\2";
  std::optional<bool> found;
  for (std::size_t at = binary.find(mark); at != nowhere; at = binary.find(mark, at + 1)) {
    const std::string_view file = binary.substr(at);
    const auto header = record_at<Elf64_Ehdr>(file, 0);
    const auto section = [&](std::size_t index) {
      return record_at<Elf64_Shdr>(from(file, header.e_shoff), index * sizeof(Elf64_Shdr));
    };
    const std::string_view names = from(file, section(header.e_shstrndx).sh_offset);
    for (std::size_t index = 0; index < header.e_shnum; ++index) {
      const std::string_view name = from(names, section(index).sh_name);
      if (starts_with_any(name, {".text", ".ltext"})) found = false;
      if (section(index).sh_size != 0 && starts_with_any(name, {".bss", ".lbss", ".data", ".ldata"}) &&
          !starts_with_any(name, {".data.const", ".data.rel.ro", ".ldata.rel.ro"}))
        return true;
    }
  }
  return found;
}

bool ptx_has_writable_data(std::string_view assembly) {
  for (std::string_view rest = assembly; !rest.empty(); rest = from(from(rest, rest.find('\n')), 1)) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    if (!starts_with_any(line, {".global ", ".visible .global ", ".common .global ", ".weak .global "})) continue;
    // The compiler keeps its own strings, tables and samplers there too.
    const auto has = [&](std::string_view part) { return line.find(part) != nowhere; };
    if (!has("$str") && !has("$_str") && !has(" __") && !has(".samplerref")) return true;
  }
  return false;
}

}  // namespace

std::optional<bool> has_writable_data(std::string_view binary) {
  if (binary.starts_with("//") && binary.find("\n.target sm_") != nowhere) return ptx_has_writable_data(binary);
  return elf_has_writable_data(binary);
}

bool may_call_printf(std::string_view binary) {
  constexpr std::string_view name = "printf";
  for (std::size_t at = binary.find(name); at != nowhere; at = binary.find(name, at + 1)) {
    // Every binary of PoCL's has these.
    if (!starts_with_any(binary.substr(at), {"printf_buffer", "printf_float_libc"})) return true;
  }
  return false;
}

std::string with_own_folder(std::string_view pocl_binary, std::uint32_t number) {
  // The header spells a hash in the letters A to P, with a slash after the second.
  constexpr std::size_t header_size = 128;
  constexpr int digits = 8;
  const auto is_digit = [](char letter, char /*unused*/) { return letter >= 'A' && letter <= 'P'; };
  std::string changed{pocl_binary};
  const auto header_end = changed.begin() + static_cast<std::ptrdiff_t>(std::min(header_size, changed.size()));
  const auto hash = std::search_n(changed.begin(), header_end, 4 * digits, '\0', is_digit);
  for (int place = 0; hash != header_end && place < digits; ++place, number /= 16)
    hash[place] = static_cast<char>('A' + number % 16);
  return changed;
}

}  // namespace clmux::server
