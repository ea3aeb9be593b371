#include "server/supervisor/config/configuration.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <limits>
#include <sstream>

#include "server/shared/activity.hpp"
#include "server/supervisor/config/toml_bounds.hpp"
#include "server/supervisor/config/toml_field.hpp"

namespace clmux::supervisor {
namespace {

using common::error_code;
using common::printable;
using common::result;

constexpr std::size_t max_file_size = 1 << 20;
constexpr std::string_view list_of_tables = "a list of tables, each headed with double brackets";

template <typename T, typename Target>
result<> store(const result<T>& value, Target& target) {
  return value.map([&](const T& good) { target = static_cast<Target>(good); });
}

/// A user or a group, by name or else by number. `look_up` is getpwnam or getgrnam: no other thread calls them.
template <typename Entry>
result<id_t> read_account(const field& from, Entry* (*look_up)(const char*), id_t Entry::*id, std::string_view kind) {
  const std::string name = boost::trim_copy(from.text_or_number().value_or(""));
  if (const Entry* known = from.node.is_string() ? look_up(name.c_str()) : nullptr) return known->*id;
  const auto number = parse_quantity(name, {measure::count, 0, std::numeric_limits<id_t>::max() - 1});
  if (number) return static_cast<id_t>(*number);
  return from.must_be(fmt::format("the name of a {} that this node knows, or a {}'s number", kind, kind));
}

result<uid_t> read_user(const field& from) { return read_account(from, ::getpwnam, &passwd::pw_uid, "user"); }
result<gid_t> read_group(const field& from) { return read_account(from, ::getgrnam, &group::gr_gid, "group"); }

result<> read_accounts(const field& from, result<id_t> (*read)(const field&), access_rules& access,
                       std::set<id_t>& accounts) {
  access.is_restricted = true;
  return from.each([&](const field& entry) { return read(entry).map([&](id_t id) { accounts.insert(id); }); });
}

result<> read_paths(const field& from, google::protobuf::RepeatedPtrField<std::string>& paths) {
  return from.each([&](const field& entry) { return store(entry.path(), *paths.Add()); });
}

result<std::string> read_address(const field& from) {
  std::string text = boost::trim_copy(from.text().value_or(""));
  in6_addr parsed{};
  if (::inet_pton(AF_INET, text.c_str(), &parsed) == 1 || ::inet_pton(AF_INET6, text.c_str(), &parsed) == 1)
    return text;
  return from.must_be("an IP address with no port, in quotes");
}

/// Empty for none.
result<std::string> read_node(const field& from) {
  if (from.choice<bool>({{"none", true}})) return std::string{};
  if (auto path = from.path()) return path;
  return from.must_be(R"(an absolute path or "none", in quotes)");
}

result<> read_limit(const field& from, v1::Limits& limits) {
  const limit_key& key = *find_limit_key(from.key);
  return from.amount(key.allowed).map([&](std::uint64_t value) { key.set(limits, value); });
}

result<> read_table(const field& from, configuration& config);
result<> read_users(const field& from, configuration& config);
result<> read_rules(const field& from, configuration& config);
result<> read_locations(const field& from, configuration& config);

// An entry of a list is appended before its keys are read.
device_rule& rule(configuration& config) { return config.rules.back(); }
v1::Location& location(configuration& config) { return rule(config).locations.value().back(); }

struct option {
  /// The key of the table that holds it; empty at the top level.
  std::string_view parent;
  std::string_view key;
  std::string example;
  result<> (*read)(const field&, configuration&);
};

std::vector<option> with_limits(std::vector<option> all) {
  for (const limit_key& key : limit_keys()) {
    const char* quote = key.allowed.kind == measure::count ? "" : "\"";
    const std::string example = fmt::format("{} = {}{}{}", key.name, quote, key.example, quote);
    all.push_back(
        {"limits", key.name, example, [](auto& from, auto& config) { return read_limit(from, config.limits); }});
    if (key.scope == limit_scope::node) continue;
    all.push_back({"user", key.name, example,
                   [](auto& from, auto& config) { return read_limit(from, config.users.back().limits); }});
  }
  return all;
}

const std::vector<option> options = with_limits({
    {"", "daemon", "[daemon]", read_table},
    {"daemon", "idle_timeout", R"(idle_timeout = "10 min")",
     [](auto& from, auto& config) {
       return store(from.amount({measure::time, 0, any_time.most}), config.idle_timeout);
     }},

    {"", "limits", "[limits]", read_table},

    {"", "user", "[[user]]", read_users},
    {"user", "name", R"(name = "alice")",
     [](auto& from, auto& config) { return store(read_user(from), config.users.back().uid); }},

    {"", "access", "[access]", read_table},
    {"access", "users", R"(users = ["alice", 1001])",
     [](auto& from, auto& config) { return read_accounts(from, read_user, config.access, config.access.users); }},
    {"access", "groups", R"(groups = ["staff"])",
     [](auto& from, auto& config) { return read_accounts(from, read_group, config.access, config.access.groups); }},
    {"access", "admin_group", R"(admin_group = "adm")",
     [](auto& from, auto& config) { return store(read_group(from), config.access.admin_group); }},

    {"", "confinement", "[confinement]", read_table},
    {"confinement", "enabled", "enabled = true",
     [](const field& from, auto& config) {
       return from.flag().map([&](bool enabled) { config.confine.set_off(!enabled); });
     }},
    {"confinement", "read_paths", R"(read_paths = ["/opt/intel"])",
     [](auto& from, auto& config) { return read_paths(from, *config.confine.mutable_read_paths()); }},
    {"confinement", "write_paths", R"(write_paths = ["/var/tmp/driver"])",
     [](auto& from, auto& config) { return read_paths(from, *config.confine.mutable_write_paths()); }},

    {"", "metrics", "[metrics]", read_table},
    {"metrics", "enabled", "enabled = true",
     [](auto& from, auto& config) { return store(from.flag(), config.metrics.enabled); }},
    {"metrics", "address", R"(address = "127.0.0.1")",
     [](auto& from, auto& config) { return store(read_address(from), config.metrics.address); }},
    {"metrics", "port", "port = 9464",
     [](auto& from, auto& config) {
       return store(from.amount({measure::count, 1, 65535}), config.metrics.port);
     }},

    {"", "device", "[[device]]", read_rules},
    {"device", "match", R"(match = "gpu")",
     [](auto& from, auto& config) { return store(from.text_or_number(), rule(config).match); }},
    {"device", "isolation", R"(isolation = "user")",
     [](auto& from, auto& config) {
       const choices<isolation> all{
           {"user", isolation::user}, {"session", isolation::session}, {"shared", isolation::shared}};
       return store(from.choice(all), rule(config).domains);
     }},
    {"device", "multi_user", "multi_user = true",
     [](auto& from, auto& config) { return store(from.flag(), rule(config).multi_user); }},
    {"device", "spare_worker", "spare_worker = true",
     [](auto& from, auto& config) { return store(from.flag(), rule(config).spare_worker); }},
    {"device", "node", R"(node = "/dev/nvidia0")",
     [](auto& from, auto& config) { return store(read_node(from), rule(config).node); }},
    {"device", "lanes", "lanes = 16",
     [](auto& from, auto& config) {
       return store(from.amount({measure::count, 1, server::max_lanes}), rule(config).lanes.emplace());
     }},
    {"device", "memory", R"(memory = "auto")",
     [](const field& from, auto& config) {
       return store(from.choice<bool>({{"auto", false}, {"discrete", true}}), rule(config).discrete);
     }},
    {"device", "completion", R"(completion = "auto")",
     [](auto& from, auto& config) {
       const choices<internal::CompletionPolicy> all{{"auto", internal::COMPLETION_POLICY_AUTO},
                                                     {"callback", internal::COMPLETION_POLICY_CALLBACK},
                                                     {"flag", internal::COMPLETION_POLICY_FLAG},
                                                     {"poll", internal::COMPLETION_POLICY_POLL}};
       return store(from.choice(all), rule(config).completion);
     }},
    {"device", "backend", R"(backend = "auto")",
     [](auto& from, auto& config) {
       const choices<internal::Backend> all{
           {"auto", internal::BACKEND_AUTO}, {"opencl", internal::BACKEND_OPENCL}, {"cuda", internal::BACKEND_CUDA}};
       return store(from.choice(all), rule(config).backend);
     }},

    {"device", "locations", R"(locations = [{ id = 0, name = "DDR", size = "32 GiB" }])", read_locations},
    {"locations", "id", "id = 0",
     [](const field& from, auto& config) {
       return from.amount({measure::count, 0, std::numeric_limits<std::int32_t>::max()}).map([&](auto id) {
         location(config).set_id(static_cast<std::uint32_t>(id));
       });
     }},
    {"locations", "name", R"(name = "DDR")",
     [](auto& from, auto& config) { return store(from.text(), *location(config).mutable_name()); }},
    {"locations", "size", R"(size = "32 GiB")",
     [](const field& from, auto& config) {
       return from.amount(any_size).map([&](auto size) { location(config).set_size(size); });
     }},
});

std::string cure_for_unknown(std::string_view parent, std::string_view key) {
  std::string valid;
  for (const option& each : options) {
    if (each.key == key && !each.parent.empty()) {
      const auto home = std::find_if(options.begin(), options.end(), [&](auto& one) { return one.key == each.parent; });
      return fmt::format("it belongs in `{}`", home->example);
    }
    if (each.parent != parent) continue;
    valid += fmt::format("{}{}", valid.empty() ? "" : ", ", parent.empty() ? std::string_view{each.example} : each.key);
  }
  return "use one of " + valid;
}

result<> read_table(const field& from, configuration& config) {
  const toml::table* table = from.node.as_table();
  if (table == nullptr) return from.must_be("a table");
  for (const auto& entry : *table) {
    const std::string_view key = entry.first.str();
    const auto known = std::find_if(options.begin(), options.end(),
                                    [&](const option& each) { return each.parent == from.key && each.key == key; });
    if (known == options.end()) {
      return common::fail(error_code::invalid, "{}:{}: unknown key `{}`: {}", from.file,
                          entry.first.source().begin.line, printable(key), cure_for_unknown(from.key, key));
    }
    if (auto read = known->read({entry.second, from.file, key, known->example}, config); !read) return read;
  }
  return {};
}

result<> read_users(const field& from, configuration& config) {
  const auto read_entry = [&](const field& entry) -> result<> {
    config.users.emplace_back();
    auto read = read_table(entry, config);
    if (!read || entry.node.as_table()->contains("name")) return read;
    return common::fail(error_code::invalid,
                        "{}: `[[user]]` has no `name`: say whom it is for, as in `name = \"alice\"`", entry.origin());
  };
  return from.each(read_entry, list_of_tables);
}

result<> read_rules(const field& from, configuration& config) {
  const auto read_entry = [&](const field& entry) {
    config.rules.push_back({.origin = entry.origin()});
    return read_table(entry, config);
  };
  return from.each(read_entry, list_of_tables);
}

result<> read_locations(const field& from, configuration& config) {
  auto& all = rule(config).locations.emplace();
  return from.each([&](const field& entry) -> result<> {
    if (!entry.node.is_table()) return entry.must_be("a list of tables");
    const v1::Location& added = all.emplace_back();
    if (auto read = read_table(entry, config); !read) return read;
    for (const char* key : {"id", "name", "size"}) {
      if (!entry.node.as_table()->contains(key)) return entry.must_be(fmt::format("given `{}` in every entry", key));
    }
    if (std::any_of(all.begin(), all.end() - 1, [&](const v1::Location& other) { return other.id() == added.id(); })) {
      return common::fail(error_code::invalid, "{}: `locations` has the id {} twice: give each location its own",
                          entry.origin(), added.id());
    }
    return {};
  });
}

result<std::string> read_file(const std::string& path) {
  const common::descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  if (!file) return common::fail_system("cannot read the configuration");
  std::string text;
  std::array<char, 4096> block{};
  while (const ssize_t size = ::read(file.get(), block.data(), block.size())) {
    if (size < 0) return common::fail_system("cannot read the configuration");
    text.append(block.data(), static_cast<std::size_t>(size));
    if (text.size() > max_file_size)
      return common::fail(error_code::invalid, "larger than a configuration's limit of {}",
                          common::size_text(max_file_size));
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

}  // namespace

result<configuration> read_configuration(const std::string& path) {
  const std::string file = printable(path);
  const auto text = read_file(path);
  if (!text) {
    return common::fail(error_code::invalid, "{}: {}: name a readable TOML file", file, text.error().message);
  }
  if (const result<> bounded = check_toml_bounds(*text); !bounded)
    return common::fail(error_code::invalid, "{}:{}", file, bounded.error().message);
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

}  // namespace clmux::supervisor
