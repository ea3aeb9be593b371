#include "client/ctl/profile/kernel_names.hpp"

#include <cxxabi.h>

#include <cstdlib>
#include <cstring>
#include <memory>

#include <boost/algorithm/string/erase.hpp>

namespace clmux::ctl {
namespace {

constexpr std::size_t longest_in_table = 60;

/// No fewer than the references to earlier parts, such as `S3_` and `T_`.
std::size_t count_references(const std::string& symbol) {
  std::size_t count = 0;
  for (std::size_t at = symbol.find_first_of("ST"); at != std::string::npos; at = symbol.find_first_of("ST", at)) {
    at = symbol.find_first_not_of("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ", at);
    if (at != std::string::npos && symbol[at] == '_') ++count;
  }
  return count;
}

/// Leaves out what lies within more than `kept` of these brackets.
std::string without_nested(const std::string& text, char open, char close, int kept, const char* in_its_place) {
  std::string left;
  int depth = 0;
  for (const char letter : text) {
    if (letter == close && depth > 0) --depth;
    if (depth <= kept) left += letter;
    if (letter == open && depth++ == kept) left += in_its_place;
  }
  return left;
}

}  // namespace

std::string demangled(const std::string& name) {
  // Every two references can double the result, and the name may be another user's.
  constexpr std::size_t most_references = 32;
  if (!name.starts_with("_Z") || count_references(name) > most_references) return name;
  const std::unique_ptr<char, decltype(&std::free)> text{abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr),
                                                         &std::free};
  constexpr std::size_t longest = 4096;
  if (!text || std::strlen(text.get()) > longest) return name;
  // SYCL names a kernel by a type.
  return boost::erase_first_copy(std::string{text.get()}, "typeinfo name for ");
}

std::string short_name(const std::string& name) {
  std::string text = demangled(name);
  const auto is_long = [&] { return text.size() > longest_in_table; };
  if (text != name) {
    for (const char* prefix : {"sycl::_V1::detail::", "sycl::_V1::", "(anonymous namespace)::"})
      boost::erase_all(text, prefix);
    if (is_long()) text = without_nested(text, '(', ')', 0, "");
    for (int kept = 3; kept > 0 && is_long(); --kept) text = without_nested(text, '<', '>', kept, "...");
  }
  if (!is_long()) return text;
  constexpr std::size_t each_end = (longest_in_table - 3) / 2;
  return text.substr(0, each_end) + "..." + text.substr(text.size() - each_end);
}

}  // namespace clmux::ctl
