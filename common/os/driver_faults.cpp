#include "common/os/driver_faults.hpp"

#include "common/base/text.hpp"
#include "common/os/shortage.hpp"

namespace clmux::common {

std::string explain_load_failure(const std::filesystem::path& file, const std::string& library, std::string_view said) {
  // The linker's message starts with the name of the library that is at fault.
  std::string cure =
      said.substr(0, said.find(": ")).ends_with(library)
          ? "install that driver again, or remove the file"
          : "name the library that it needs in the daemon's LD_PRELOAD, or its folder in LD_LIBRARY_PATH";
  if (const std::string limits = cure_for_low_limits(); !limits.empty()) cure = limits + ", or else " + cure;
  return fmt::format("{}: {}: {}", printable(file.native()), printable(said), cure);
}

}  // namespace clmux::common
