#include "client/icd/objects/saved_program.hpp"

#include <fmt/core.h>
#include <boost/crc.hpp>

namespace clmux::icd {
namespace {

constexpr std::string_view saved_mark = "clmux program ";
constexpr std::size_t saved_header_size = 24;

std::string header_for(std::string_view encoded) {
  boost::crc_32_type check;
  check.process_bytes(encoded.data(), encoded.size());
  return fmt::format("{}1\n{:08x}", saved_mark, check.checksum());
}

}  // namespace

std::optional<v1::BuildRequest> load_program(std::string_view binary) {
  v1::BuildRequest recipe;
  if (!binary.starts_with(saved_mark)) {
    recipe.set_format(v1::BuildRequest::FORMAT_BINARY);
    recipe.set_keeps_type(true);
    recipe.set_code(binary.data(), binary.size());
    return recipe;
  }
  const std::string encoded{binary.substr(std::min(binary.size(), saved_header_size))};
  if (!binary.starts_with(header_for(encoded)) || !recipe.ParseFromString(encoded)) return std::nullopt;
  return recipe;
}

}  // namespace clmux::icd
