#include "common/os/process_state.hpp"

#include <unistd.h>

#include <array>
#include <cstdlib>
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
  constexpr std::size_t parent = 4;
  constexpr std::size_t user_ticks = 14;
  constexpr std::size_t system_ticks = 15;
  constexpr std::size_t threads = 20;
  constexpr std::size_t start_time = 22;
  constexpr std::size_t resident_pages = 24;
  std::array<std::string, resident_pages + 1> fields;
  std::istringstream rest{text.substr(close + 1)};
  for (std::size_t at = state; at < fields.size(); ++at) rest >> fields[at];
  if (!rest) return std::nullopt;
  const auto number = [&](std::size_t at) -> std::uint64_t { return std::strtoull(fields[at].c_str(), nullptr, 10); };
  const auto tick_ns = static_cast<std::uint64_t>(1'000'000'000 / ::sysconf(_SC_CLK_TCK));
  return process_state{.name = text.substr(open + 1, close - open - 1),
                       .zombie = fields[state] == "Z" && number(threads) == 1,
                       .stopped = fields[state] == "T",
                       .started = number(start_time),
                       .parent = static_cast<pid_t>(number(parent)),
                       .cpu_time_ns = (number(user_ticks) + number(system_ticks)) * tick_ns,
                       .resident_bytes = number(resident_pages) * static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE))};
}

}  // namespace clmux::common
