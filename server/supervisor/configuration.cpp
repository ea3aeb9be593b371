#include "server/supervisor/configuration.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <sstream>

#include <spdlog/spdlog.h>
#include <toml++/toml.h>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>

#include "common/descriptor.hpp"
#include "common/device_filter.hpp"
#include "common/text.hpp"

namespace clmux::supervisor {
namespace {

using common::error_code;
using common::printable;
using common::result;
using std::chrono::milliseconds;

constexpr std::uint32_t default_lanes = 16;
constexpr std::uint32_t max_lanes = 64;
constexpr std::size_t max_file_size = 1 << 20;

template <typename T>
using named = std::pair<std::string_view, T>;
template <typename T>
using choices = std::initializer_list<named<T>>;

/// A value in the file, with what a complaint about it needs.
struct field {
  const toml::node& node;
  std::string_view file;
  std::string_view key;
  std::string_view example;

  [[nodiscard]] std::string origin() const { return fmt::format("{}:{}", file, node.source().begin.line); }

  [[nodiscard]] tl::unexpected<common::error> must_be(std::string_view expected) const {
    // Quoted back, since the fault may be a character that an editor does not show.
    const std::string found = node.is_string() ? fmt::format("is \"{}\" but ", printable(node.ref<std::string>())) : "";
    return common::fail(error_code::invalid, "{}: `{}` {}must be {}, as in `{}`", origin(), key, found, expected,
                        example);
  }
};

template <typename T>
std::string list_of(choices<T> all) {
  std::string text;
  for (const auto& each : all) text += fmt::format("{}{}", text.empty() ? "" : ", ", each.first);
  return text;
}

template <typename T>
std::optional<T> find_choice(choices<T> all, const std::string& text) {
  const std::string wanted = boost::trim_copy(text);
  for (const auto& each : all) {
    if (boost::iequals(each.first, wanted)) return each.second;
  }
  return std::nullopt;
}

template <typename T>
result<T> read_choice(const field& from, choices<T> all) {
  if (const auto found = find_choice(all, from.node.value_or(std::string{}))) return *found;
  return from.must_be(fmt::format("one of {}, in quotes", list_of(all)));
}

result<std::uint32_t> read_integer(const field& from, std::uint32_t least, std::uint32_t most) {
  const auto number = from.node.value_exact<std::int64_t>();
  if (number && *number >= least && *number <= most) return static_cast<std::uint32_t>(*number);
  return from.must_be(fmt::format("a whole number from {} to {}, without quotes", least, most));
}

result<std::string> read_text(const field& from) {
  if (const auto text = from.node.value_exact<std::string>()) return *text;
  return from.must_be("text in quotes");
}

/// A number and a unit, as a count of the smallest unit.
result<std::uint64_t> read_quantity(const field& from, choices<double> units, double least, double most) {
  const std::string text = boost::trim_copy(from.node.value_or(std::string{}));
  double number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number, std::chars_format::fixed);
  const auto unit = find_choice(units, parsed.ptr);
  if (parsed.ec != std::errc{} || !unit) {
    return from.must_be(fmt::format("a number and a unit ({}), in quotes", list_of(units)));
  }
  const double amount = std::round(number * *unit);
  if (!(amount >= least)) return from.must_be(fmt::format("at least {} {}", least, units.begin()->first));
  const auto& largest = *std::prev(units.end());
  if (amount > most) return from.must_be(fmt::format("at most {} {}", most / largest.second, largest.first));
  return static_cast<std::uint64_t>(amount);
}

result<std::uint64_t> read_size(const field& from) {
  const choices<double> units{{"B", 1},        {"kB", 1e3},     {"MB", 1e6},     {"GB", 1e9},    {"TB", 1e12},
                              {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
  return read_quantity(from, units, 1, 0x1p60);
}

result<milliseconds> read_time(const field& from, double least) {
  constexpr double hour = 3600e3;
  return read_quantity(from, {{"ms", 1}, {"s", 1e3}, {"min", 60e3}, {"h", hour}}, least, 100'000 * hour)
      .map([](std::uint64_t count) { return milliseconds{count}; });
}

template <typename T, typename Target>
result<> store(const result<T>& value, Target& target) {
  return value.map([&](const T& good) { target = good; });
}

result<> read_table(const field& from, configuration& config);
result<> read_rules(const field& from, configuration& config);
result<> read_locations(const field& from, configuration& config);

// An entry of a list is appended before its keys are read.
device_rule& rule(configuration& config) { return config.rules.back(); }
v1::Location& location(configuration& config) { return rule(config).locations.value().back(); }

struct option {
  /// The key of the table that holds it; empty at the top level.
  std::string_view parent;
  std::string_view key;
  std::string_view example;
  result<> (*read)(const field&, configuration&);
};

const std::initializer_list<option> options{
    {"", "daemon", "[daemon]", read_table},
    {"daemon", "idle_timeout", R"(idle_timeout = "10 min")",
     [](auto& from, auto& config) { return store(read_time(from, 0), config.idle_timeout); }},

    {"", "limits", "[limits]", read_table},
    {"limits", "session_memory", R"(session_memory = "4 GiB")",
     [](auto& from, auto& config) { return store(read_size(from), config.session_memory); }},
    {"limits", "lease_time", R"(lease_time = "60 s")",
     [](auto& from, auto& config) { return store(read_time(from, 1), config.lease_time); }},

    {"", "device", "[[device]]", read_rules},
    {"device", "match", R"(match = "gpu")",
     [](const field& from, auto& config) {
       const auto index = from.node.value_exact<std::int64_t>();
       return store(index ? std::to_string(*index) : read_text(from), rule(config).match);
     }},
    {"device", "isolation", R"(isolation = "user")",
     [](auto& from, auto& config) {
       const choices<isolation> all{
           {"user", isolation::user}, {"session", isolation::session}, {"shared", isolation::shared}};
       return store(read_choice(from, all), rule(config).domains);
     }},
    {"device", "lanes", "lanes = 16",
     [](auto& from, auto& config) { return store(read_integer(from, 1, max_lanes), rule(config).lanes); }},
    {"device", "memory", R"(memory = "auto")",
     [](auto& from, auto& config) {
       return store(read_choice<bool>(from, {{"auto", false}, {"discrete", true}}), rule(config).discrete);
     }},
    {"device", "completion", R"(completion = "auto")",
     [](auto& from, auto& config) {
       const choices<internal::CompletionPolicy> all{{"auto", internal::COMPLETION_POLICY_AUTO},
                                                     {"callback", internal::COMPLETION_POLICY_CALLBACK},
                                                     {"flag", internal::COMPLETION_POLICY_FLAG},
                                                     {"poll", internal::COMPLETION_POLICY_POLL}};
       return store(read_choice(from, all), rule(config).completion);
     }},

    {"device", "locations", R"(locations = [{ id = 0, name = "DDR", size = "32 GiB" }])", read_locations},
    {"locations", "id", "id = 0",
     [](auto& from, auto& config) {
       return read_integer(from, 0, std::numeric_limits<std::int32_t>::max()).map([&](auto id) {
         location(config).set_id(id);
       });
     }},
    {"locations", "name", R"(name = "DDR")",
     [](auto& from, auto& config) { return store(read_text(from), *location(config).mutable_name()); }},
    {"locations", "size", R"(size = "32 GiB")",
     [](auto& from, auto& config) { return read_size(from).map([&](auto size) { location(config).set_size(size); }); }},
};

std::string cure_for_unknown(std::string_view parent, std::string_view key) {
  std::string valid;
  for (const option& each : options) {
    if (each.key == key && !each.parent.empty()) {
      const auto* home =
          std::find_if(options.begin(), options.end(), [&](auto& one) { return one.key == each.parent; });
      return fmt::format("it belongs in `{}`", home->example);
    }
    if (each.parent != parent) continue;
    valid += fmt::format("{}{}", valid.empty() ? "" : ", ", parent.empty() ? each.example : each.key);
  }
  return "use one of " + valid;
}

result<> read_table(const field& from, configuration& config) {
  const toml::table* table = from.node.as_table();
  if (table == nullptr) return from.must_be("a table");
  for (const auto& entry : *table) {
    const std::string_view key = entry.first.str();
    const auto* known = std::find_if(options.begin(), options.end(),
                                     [&](const option& each) { return each.parent == from.key && each.key == key; });
    if (known == options.end()) {
      return common::fail(error_code::invalid, "{}:{}: unknown key `{}`: {}", from.file,
                          entry.first.source().begin.line, printable(key), cure_for_unknown(from.key, key));
    }
    if (auto read = known->read({entry.second, from.file, key, known->example}, config); !read) return read;
  }
  return {};
}

result<> read_rules(const field& from, configuration& config) {
  if (!from.node.is_array()) return from.must_be("a list of tables, each headed with double brackets");
  for (const toml::node& node : *from.node.as_array()) {
    const field entry{node, from.file, from.key, from.example};
    config.rules.push_back({.origin = entry.origin()});
    if (auto read = read_table(entry, config); !read) return read;
  }
  return {};
}

result<> read_locations(const field& from, configuration& config) {
  if (!from.node.is_array()) return from.must_be("a list");
  auto& all = rule(config).locations.emplace();
  for (const toml::node& node : *from.node.as_array()) {
    const field entry{node, from.file, from.key, from.example};
    if (!node.is_table()) return entry.must_be("a list of tables");
    const v1::Location& added = all.emplace_back();
    if (auto read = read_table(entry, config); !read) return read;
    for (const char* key : {"id", "name", "size"}) {
      if (!node.as_table()->contains(key)) return entry.must_be(fmt::format("given `{}` in every entry", key));
    }
    if (std::any_of(all.begin(), all.end() - 1, [&](const v1::Location& other) { return other.id() == added.id(); })) {
      return common::fail(error_code::invalid, "{}: `locations` has the id {} twice: give each location its own",
                          entry.origin(), added.id());
    }
  }
  return {};
}

result<std::string> read_file(const std::string& path) {
  const common::descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  if (!file) return common::fail_system("cannot read the configuration");
  std::string text;
  std::array<char, 4096> block{};
  while (const ssize_t size = ::read(file.get(), block.data(), block.size())) {
    if (size < 0) return common::fail_system("cannot read the configuration");
    text.append(block.data(), static_cast<std::size_t>(size));
    if (text.size() > max_file_size) return common::fail(error_code::invalid, "too large to be a configuration");
  }
  return text;
}

/// The start of a line, up to any value: its key or its table's heading.
std::string key_on_line(const std::string& text, std::size_t number) {
  constexpr std::size_t longest = 40;
  std::istringstream lines{text};
  std::string line;
  for (std::size_t at = 0; at < number; ++at) std::getline(lines, line);
  return printable(boost::trim_copy(line.substr(0, std::min(line.find('='), longest))));
}

void apply(const device_rule& rule, const v1::Device& listed, device_plan& plan) {
  v1::Device& device = *plan.start.mutable_device();
  if (rule.domains) plan.domains = *rule.domains;
  if (rule.lanes) plan.start.set_lanes(*rule.lanes);
  if (rule.completion) plan.start.set_completion(*rule.completion);
  if (rule.discrete) {
    device.set_in_place(listed.in_place() && !*rule.discrete);
    device.set_any_offset_in_place(listed.any_offset_in_place() && !*rule.discrete);
  }
  if (!rule.locations) return;
  if (device.has_locations()) {
    device.mutable_locations()->Assign(rule.locations->begin(), rule.locations->end());
  } else if (!rule.locations->empty()) {
    spdlog::warn("{}: `locations` is ignored for device {} ({}), whose driver cannot place buffers: narrow `match`",
                 rule.origin, device.index(), printable(device.name()));
  }
}

}  // namespace

result<configuration> read_configuration(const std::string& path) {
  const std::string file = printable(path);
  const auto text = read_file(path);
  if (!text) {
    return common::fail(error_code::invalid, "{}: {}: give --config a readable TOML file", file, text.error().message);
  }
  try {
    const toml::table document = toml::parse(*text);
    configuration config;
    return read_table({document, file}, config).map([&] { return config; });
  } catch (const toml::parse_error& mistake) {
    const auto line = mistake.source().begin.line;
    return common::fail(error_code::invalid,
                        "{}:{}: not TOML at `{}` ({}): write each key once, as `key = \"value\"`, and save as UTF-8",
                        file, line, key_on_line(*text, line), printable(mistake.description()));
  }
}

std::vector<device_plan> plan_devices(const configuration& config, const v1::DeviceList& listed) {
  std::vector<device_plan> plans;
  for (const v1::Device& device : listed.devices()) {
    device_plan& plan = plans.emplace_back();
    // Only one process at a time can open an FPGA board.
    if (device.type() == v1::DEVICE_TYPE_ACCELERATOR) plan.domains = isolation::shared;
    *plan.start.mutable_device() = device;
    plan.start.set_lanes(default_lanes);
    v1::Limits& limits = *plan.start.mutable_limits();
    limits.set_session_memory(config.session_memory);
    limits.set_user_memory(0);
    limits.set_user_sessions(4096);
    limits.set_user_workers(64);
    limits.set_session_objects(1'000'000);
    limits.set_source_size(64 << 20);
    limits.set_binary_size(std::uint64_t{2} << 30);
    limits.set_message_size(64 << 20);
    limits.set_build_time(600'000);
    limits.set_kernel_time(0);
    limits.set_weight(1);
    limits.set_lease_time(static_cast<std::uint64_t>(config.lease_time.count()));
    limits.set_orphan_time(10'000);
    limits.set_drain_time(5'000);
    limits.set_hello_time(10'000);
    for (const device_rule& each : config.rules) {
      if (common::matches(device, each.match)) apply(each, device, plan);
    }
  }
  for (const device_rule& each : config.rules) {
    const auto picked = [&](const device_plan& plan) { return common::matches(plan.start.device(), each.match); };
    // A node with no devices has had its one warning.
    if (plans.empty() || std::any_of(plans.begin(), plans.end(), picked)) continue;
    spdlog::warn("{}: `match = \"{}\"` picks no device: use an index, a type or part of a name from `clmuxctl devices`",
                 each.origin, printable(each.match));
  }
  return plans;
}

}  // namespace clmux::supervisor
