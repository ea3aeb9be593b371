#include "tests/support/board/simulated_board.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>
#include <stdexcept>

#include "tests/support/board/contract.hpp"

namespace clmux::test {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t out_of_order_property = 1;
constexpr std::uint64_t profiling_property = 2;

/// OCL_ICD_VENDORS names a directory of drivers, or one driver.
std::optional<fs::path> find_pocl() {
  const char* chosen = std::getenv("OCL_ICD_VENDORS");
  const fs::path vendors = chosen != nullptr && *chosen != '\0' ? chosen : "/etc/OpenCL/vendors";
  const auto is_pocl = [](const fs::path& path) { return path.filename().string().find("pocl") != std::string::npos; };
  if (!fs::is_directory(vendors)) return is_pocl(vendors) ? std::optional{vendors} : std::nullopt;
  for (const auto& entry : fs::directory_iterator{vendors}) {
    if (is_pocl(entry.path()) && entry.path().extension() == ".icd") return entry.path();
  }
  return std::nullopt;
}

template <typename Field>
Field take(std::istream& line) {
  Field field{};
  if (!(line >> field)) throw std::runtime_error{"a line of the board's journal lacks a field"};
  return field;
}

std::optional<std::uint64_t> take_optional(std::istream& line) {
  const auto word = take<std::string>(line);
  if (word == "none") return std::nullopt;
  return std::stoull(word);
}

class journal_parser {
 public:
  void add(std::istream& line) {
    const auto pid = take<pid_t>(line);
    const auto event = take<std::string>(line);
    const auto buffer = [&] { return m_buffers.at({pid, take<std::uint64_t>(line)}); };
    if (event == "context_created") {
      m_seen.contexts.push_back(pid);
    } else if (event == "context_refused") {
      ++m_seen.contexts_refused;
    } else if (event == "context_released") {
      ++m_seen.contexts_released;
    } else if (event == "queue_created") {
      const auto properties = take<std::uint64_t>(line);
      m_seen.queues.push_back({pid, (properties & out_of_order_property) != 0, (properties & profiling_property) != 0});
      m_seen.peak_live_queues = std::max(m_seen.peak_live_queues, ++m_live_queues[pid]);
    } else if (event == "queue_released") {
      ++m_seen.queues_released;
      --m_live_queues[pid];
    } else if (event == "buffer_created") {
      m_buffers[{pid, take<std::uint64_t>(line)}] = m_seen.buffers.size();
      m_seen.buffers.push_back({pid, take<std::uint64_t>(line), take_optional(line), take_optional(line)});
    } else if (event == "buffer_released") {
      m_seen.buffers[buffer()].released = true;
    } else if (event == "allocated") {
      m_seen.allocations.push_back({buffer(), take<std::uint64_t>(line), take<std::uint32_t>(line)});
    } else if (event == "retargeted" || event == "migrated") {
      auto& moves = event == "migrated" ? m_seen.migrations : m_seen.retargetings;
      moves.push_back({buffer(), take<std::uint32_t>(line), take<std::uint32_t>(line)});
    } else {
      std::getline(line >> std::ws, texts_of(event).emplace_back());
    }
  }

  board_journal finish() && { return std::move(m_seen); }

 private:
  std::vector<std::string>& texts_of(const std::string& event) {
    if (event == "launched") return m_seen.launches;
    if (event == "failed") return m_seen.failed_launches;
    if (event == "reprogrammed") return m_seen.reprogrammings;
    if (event == "violation") return m_seen.violations;
    throw std::runtime_error{"the board's journal has an unknown event: " + event};
  }

  board_journal m_seen;
  std::map<pid_t, std::size_t> m_live_queues;
  std::map<std::pair<pid_t, std::uint64_t>, board_journal::buffer_index> m_buffers;
};

}  // namespace

simulated_board::simulated_board(board_options options) : m_options{std::move(options)} {
  // The loader would pass over a missing layer in silence, and the test would run on plain PoCL.
  if (!fs::exists(layer())) throw std::runtime_error{layer().string() + " is missing: build clmux_simulated_board"};
  if (m_options.memories.empty()) throw std::invalid_argument{"a board needs at least one memory"};
  const auto pocl = find_pocl();
  if (!pocl) throw std::runtime_error{"the simulated board needs PoCL: install pocl-opencl-icd"};
  m_driver = *pocl;

  std::string path = (fs::temp_directory_path() / "clmux-board-XXXXXX").string();
  if (::mkdtemp(path.data()) == nullptr) throw std::system_error{errno, std::generic_category(), "creating " + path};
  m_directory = path;
  for (const char* name : {board::journal_file, board::lock_file}) std::ofstream{m_directory / name}.close();
}

simulated_board::~simulated_board() {
  std::error_code ignored;
  fs::remove_all(m_directory, ignored);
}

bool simulated_board::available() { return find_pocl().has_value(); }

std::string simulated_board::image(std::string_view source) { return std::string{board::image_header}.append(source); }

fs::path simulated_board::layer() { return fs::read_symlink("/proc/self/exe").parent_path() / CLMUX_BOARD_LAYER; }

std::vector<std::string> simulated_board::environment() const {
  const auto set = [](const char* key, const std::string& value) { return std::string{key} + '=' + value; };
  const auto flag = [&](const char* key, bool value) { return set(key, value ? "1" : "0"); };
  std::string memories;
  for (const auto& memory : m_options.memories) memories += memory.name + ' ' + std::to_string(memory.size) + ' ';
  return {
      set("OPENCL_LAYERS", layer().string()),
      set("OCL_ICD_VENDORS", m_driver.string()),
      "POCL_DEVICES=pthread",
      // Each running kernel takes a thread, and kernels that wait for each other must all be running.
      "POCL_MAX_PTHREAD_COUNT=16",
      "POCL_WORK_GROUP_SPECIALIZATION=0",
      set(board::directory_variable, m_directory.string()),
      flag(board::locations_variable, m_options.location_extension),
      flag(board::out_of_order_variable, m_options.out_of_order_queues),
      flag(board::compiler_variable, m_options.online_compiler),
      set(board::memories_variable, memories),
      set(board::reprogram_variable, std::to_string(m_options.reprogramming_time.count())),
  };
}

board_journal simulated_board::journal() const {
  std::ifstream file{m_directory / board::journal_file};
  if (!file) throw std::runtime_error{"cannot read the journal in " + m_directory.string()};
  journal_parser parser;
  // A last line with no end is still being written.
  for (std::string text; std::getline(file, text) && !file.eof();) {
    std::istringstream line{text};
    parser.add(line);
  }
  return std::move(parser).finish();
}

}  // namespace clmux::test
