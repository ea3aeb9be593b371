#include "common/os/process_state.hpp"

#include <array>
#include <fstream>
#include <sstream>

#include <fmt/core.h>

namespace clmux::common {

std::optional<process_state> look_up_process(pid_t pid) {
  std::array<char, 1024> bytes{};
  std::ifstream file{fmt::format("/proc/{}/stat", pid)};
  file.read(bytes.data(), bytes.size());
  const std::string text{bytes.data(), static_cast<std::size_t>(file.gcount())};
  // The name may hold parentheses of its own.
  const std::size_t open = text.find('(');
  const std::size_t close = text.rfind(')');
  if (close == std::string::npos) return std::nullopt;

  // Numbered as in proc(5).
  constexpr std::size_t state = 3;
  constexpr std::size_t threads = 20;
  constexpr std::size_t start_time = 22;
  std::array<std::string, start_time> fields;
  std::istringstream rest{text.substr(close + 1)};
  for (std::size_t at = state; at < start_time; ++at) rest >> fields[at];
  process_state found{text.substr(open + 1, close - open - 1), fields[state] == "Z" && fields[threads] == "1",
                      fields[state] == "T"};
  if (!(rest >> found.started)) return std::nullopt;
  return found;
}

}  // namespace clmux::common
