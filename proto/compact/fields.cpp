#include "proto/compact/fields.hpp"

#include "proto/compact/coding.hpp"

namespace clmux::compact {

bool parse(std::string_view bytes, void* message, void (*read_field)(void*, reader&)) try {
  for (reader from{bytes}; from.next();) read_field(message, from);
  return true;
} catch (const protozero::exception& /*malformed*/) {
  return false;
}

}  // namespace clmux::compact
