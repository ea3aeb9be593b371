#include <nlohmann/json.hpp>

#include "tests/integration/daemon/checks.hpp"

namespace clmux::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

json first_device(const daemon& server) {
  const outcome listed = run({product_path("clmuxctl"), "devices", "--json"}, server.client_environment());
  return json::parse(listed.output).at("devices").at(0);
}

outcome start_with(const std::string& config) {
  const temporary_directory directory;
  return run({product_path("clmuxd"), "--dir", directory.path(), "--config", directory.write("my.toml", config)});
}

TEST(configuration, every_key_is_accepted_in_any_letter_case_and_spacing) {
  const daemon server{R"(
    [daemon]
    idle_timeout = "1.5MIN"
    [limits]
    session_memory = " 4gib "
    lease_time = "500 ms"
    [[device]]
    match = 0
    isolation = "Shared"
    lanes = 64
    memory = "DISCRETE"
    completion = "poll"
    backend = "opencl"
    locations = []
  )"};
  EXPECT_EQ(first_device(server).at("in_place"), false);
  EXPECT_FALSE(mentions(server.log(), {"[warning]"})) << server.log();
}

TEST(configuration, a_byte_order_mark_and_crlf_change_nothing) {
  const std::string start = "\xEF\xBB\xBF[[device]]\r\n\r\nmemory = \"discrete\"\r\n";
  EXPECT_EQ(first_device(daemon{start}).at("in_place"), false);
  EXPECT_TRUE(complained(start_with(start + "lanes = 0\r\n"), 1, {"my.toml:4:", "`lanes`"}));
}

TEST(configuration, later_entries_override_earlier_ones_key_by_key) {
  const std::string discrete = "[[device]]\nmemory = 'discrete'\n";
  EXPECT_EQ(first_device(daemon{discrete + "[[device]]\nlanes = 2"}).at("in_place"), false);
  EXPECT_EQ(first_device(daemon{discrete + "[[device]]\nmemory = 'auto'"}).at("in_place"),
            first_device(daemon{}).at("in_place"));
}

TEST(configuration, settings_that_have_no_effect_get_a_warning) {
  const daemon server{R"([[device]]
    match = "no such board"
    [[device]]
    locations = [{ id = 0, name = "DDR", size = "32 GiB" }]
    node = "/dev"
    [confinement]
    read_paths = ["/no/such/path"])"};
  EXPECT_TRUE(mentions(server.log(), {"clmux.toml:3: `node = \"/dev\"` is not a character device", "/no/such/path"}));
  EXPECT_TRUE(mentions(server.log(), {"clmux.toml:1: `match = \"no such board\"` picks no device",
                                      "clmux.toml:3: `locations` is ignored for device 0"}));
  EXPECT_EQ(first_device(server).at("locations"), json::array());
}

TEST(configuration, each_mistake_gets_one_line_with_its_place_its_key_and_the_cure) {
  struct mistake {
    std::string text;
    int line;
    std::string key;
    std::string cure;
  };
  const std::string place = "[[device]]\nlocations = [\n{ id = 0, name = 'DDR', size = '1 GiB' },\n";
  const std::vector<mistake> mistakes{
      {"[limit]", 1, "`limit`", "[daemon], [limits], [[user]], [access], [confinement], [metrics], [[device]]"},
      {"[limits]\n\nsesion_memory = '1 GiB'", 3, "`sesion_memory`", "session_memory, user_memory"},
      {"lanes = 4", 1, "`lanes`", "belongs in `[[device]]`"},
      {"[daemon]\n\"a\\nb\\u001b\" = 1", 2, R"(`a\nb\x1b`)", "idle_timeout"},
      {"daemon = 3", 1, "`daemon`", "[daemon]"},
      {"[device]\nlanes = 4", 1, "`device`", "[[device]]"},
      {"[daemon]\nidle_timeout = 600", 2, "`idle_timeout`", "ms, s, min, h"},
      {"[daemon]\nidle_timeout = '10 moons'", 2, "`idle_timeout`", "ms, s, min, h"},
      {"[daemon]\nidle_timeout = '10\u00a0min'", 2, "`idle_timeout`", R"(is "10\xa0min")"},
      {"[daemon]\nidle_timeout = '-1 s'", 2, "`idle_timeout`", "at least 0"},
      {"[limits]\nlease_time = '99999999999999999999 h'", 2, "`lease_time`", "at most"},
      {"[limits]\nsession_memory = '4G'", 2, "`session_memory`", "GiB"},
      {"[limits]\nsession_memory = '1,5 GiB'", 2, "`session_memory`", "a number and a unit"},
      {"[limits]\nsession_memory = '0 B'", 2, "`session_memory`", "at least 1 B"},
      {"[limits]\nmessage_size = '65 MiB'", 2, "`message_size`", "at most 64 MiB"},
      {"[limits]\nbuild_time = 'off'", 2, "`build_time`", "a number and a unit"},
      {"[limits]\nkernel_time = false", 2, "`kernel_time`", "off or"},
      {"[limits]\nweight = 0", 2, "`weight`", "from 1 to 10000"},
      {"[limits]\nweight = 1.5", 2, "`weight`", "whole number"},
      {"[limits]\nuser_workers = 961", 2, "`user_workers`", "from 1 to 960"},
      {"[[user]]\nweight = 2", 1, "`name`", "alice"},
      {"[[user]]\nname = 'no such user'", 2, "`name`", "a user's number"},
      {"[[user]]\nname = 0\ndrain_time = '1 s'", 3, "`drain_time`", "belongs in `[limits]`"},
      {"[access]\nusers = 'root'", 2, "`users`", "a list"},
      {"[access]\ngroups = [0,\n-1]", 3, "`groups`", "a group's number"},
      {"[confinement]\nenabled = 'no'", 2, "`enabled`", "true or false"},
      {"[confinement]\nread_paths = ['opt']", 2, "`read_paths`", "absolute"},
      {"[[device]]\nnode = 'nvidia0'", 2, "`node`", "absolute"},
      {"[[device]]\nlanes = 65", 2, "`lanes`", "from 1 to 64"},
      {"[[device]]\nlanes = '8'", 2, "`lanes`", "without quotes"},
      {"[[device]]\nmatch = true", 2, "`match`", "in quotes"},
      {"[[device]]\nisolation = 'none'", 2, "`isolation`", "user, session, shared"},
      {place + "{ id = 0, name = 'HBM', size = '1 GiB' }]", 4, "`locations`", "id 0 twice"},
      {place + "{ id = 1, name = 'HBM' }]", 4, "`locations`", "`size`"},
      {place + "{ id = 1, nmae = 'HBM' }]", 4, "`nmae`", "id, name, size"},
      {"[daemon]\nidle_timeout = 10 min", 2, "`idle_timeout`", "key = \"value\""},
      {"[[device]]\nlanes = 1\nlanes = 2", 3, "`lanes`", "each key once"},
      {std::string{"\xFF\xFE[\0d\0", 6}, 1, "not TOML", "UTF-8"},
  };
  for (const mistake& each : mistakes) {
    EXPECT_TRUE(
        complained(start_with(each.text), 1, {"my.toml:" + std::to_string(each.line) + ":", each.key, each.cure}))
        << each.text;
  }
}

TEST(configuration, a_file_that_cannot_be_read_is_named) {
  const temporary_directory directory;
  for (const std::string file : {directory.path() / "absent.toml", directory.path()}) {
    const outcome ended = run({product_path("clmuxd"), "--dir", directory.path(), "--config", file});
    EXPECT_TRUE(complained(ended, 1, {file, "cannot read", "a readable TOML file"}));
  }
  EXPECT_TRUE(fs::is_empty(directory.path()));
}

TEST(directory, f6_a_second_daemon_refuses_and_a_third_replaces_a_killed_one) {
  daemon first;
  EXPECT_TRUE(complained(run({product_path("clmuxd"), "--dir", first.dir()}), 1, {"another clmuxd", first.dir()}));
  EXPECT_EQ(first.status().at("schema_version"), 1);

  first.stop(SIGKILL);
  ASSERT_TRUE(fs::is_socket(first.dir() + "/session.sock"));
  first.start();
  EXPECT_EQ(first.status().at("schema_version"), 1);
}

TEST(directory, it_is_created_and_each_stop_signal_leaves_it_empty) {
  for (const int signal : {SIGTERM, SIGINT}) {
    const temporary_directory parent;
    const fs::path directory = parent.path() / "a b/c";
    process server{{product_path("clmuxd")}, {{"CLMUX_DIR", directory}}};
    ASSERT_TRUE(eventually([&] { return mentions(server.errors(), {"serving in"}); })) << server.errors();
    EXPECT_EQ(fs::status(directory / "session.sock").permissions(), fs::perms{0660});
    EXPECT_EQ(fs::status(directory / "control.sock").permissions(), fs::perms{0666});
    server.signal(signal);
    EXPECT_EQ(server.wait(), 0) << server.errors();
    EXPECT_TRUE(fs::is_empty(directory));
  }
}

TEST(directory, one_that_cannot_hold_the_sockets_is_refused_and_left_alone) {
  const temporary_directory directory;
  const std::string file = directory.write("control.sock", "precious");
  const auto start_in = [](const std::string& path) { return run({product_path("clmuxd"), "--dir", path}); };
  EXPECT_TRUE(complained(start_in(directory.path()), 1, {file, "--dir"}));
  EXPECT_TRUE(complained(start_in(file), 1, {file, "--dir"}));
  EXPECT_TRUE(complained(start_in(directory.path() / std::string(120, 'x')), 1, {"shorter directory"}));
  EXPECT_EQ(fs::file_size(file), 8U);
  EXPECT_EQ(std::distance(fs::directory_iterator{directory.path()}, {}), 1);
}

TEST(listing, with_no_platform_the_daemon_warns_once_and_serves) {
  const temporary_directory empty;
  const daemon server{"[[device]]\nmatch = 'gpu'", without_drivers(empty)};
  EXPECT_TRUE(mentions(server.log(), {"[warning] there are no devices", "install a driver"}));
  EXPECT_EQ(server.log().find("[warning]"), server.log().rfind("[warning]")) << server.log();
  EXPECT_EQ(server.status().at("workers"), json::array());
}

TEST(listing, a_driver_that_lacks_a_library_is_named_with_the_linkers_words_and_the_cure) {
  const temporary_directory vendors;
  environment changes = without_drivers(vendors);
  changes["OCL_ICD_VENDORS"] = test_path("libneedy_driver.so");
  const daemon server{{}, changes};
  EXPECT_TRUE(mentions(server.log(), {"there are no devices", "libneeded_library.so: cannot open", "LD_PRELOAD"}));
  EXPECT_FALSE(mentions(server.log(), {"install"}));
  EXPECT_TRUE(mentions(run({product_path("clmuxctl"), "doctor"}, server.client_environment(changes)).output,
                       {"libneeded_library.so: cannot open", "LD_PRELOAD"}));
}

TEST(listing, a_driver_that_crashes_does_not_stop_the_daemon) {
  const installation copy;
  copy.replace_worker("kill -KILL $$");
  const daemon server{{}, {}, copy.clmuxd()};
  EXPECT_TRUE(mentions(server.log(), {"there are no devices", "SIGKILL", "clinfo"}));
  EXPECT_EQ(server.status().at("workers"), json::array());
}

TEST(configuration, one_that_would_overwhelm_the_parser_is_refused_with_the_limit) {
  const auto repeated = [](const std::string& part, int times) {
    std::string text;
    while (times-- > 0) text += part;
    return text;
  };
  const std::string dotted = repeated("a.", 100'000) + "a";
  const temporary_directory empty;
  const daemon server{"[daemon]", without_drivers(empty)};
  for (const auto& [text, limit] : std::vector<std::pair<std::string, std::string>>{
           {dotted + " = 1", "1024 dots"},
           {"[" + dotted + "]", "1024 dots"},
           {"b = '''x'''''\nc = \"\\\"#\\\\\"\nd = {" + dotted + " = 1}", ":3: more than the limit of 1024 dots"},
           {"a = " + repeated("[", 100'000), "16 nested brackets"},
           {"a = " + repeated("{a = ", 100), "16 nested brackets"},
           {repeated("[[user]]\n", 100'000), "65536 keys"},
           {repeated("# comment\n", 200'000), "limit of 1 MiB"}}) {
    server.configure(text);
    EXPECT_TRUE(complained(run({product_path("clmuxctl"), "reload"}, server.client_environment()), 1,
                           {"clmux.toml:", limit, "old settings"}));
  }
  const std::string text = dotted + repeated("[", 100);
  server.configure("# " + text + "\n[[device]]\nmatch = '" + text + "'\nnode = 'none'");
  EXPECT_EQ(run({product_path("clmuxctl"), "reload"}, server.client_environment()).errors, "");
}

TEST(directory, a_daemon_that_loses_it_says_so_and_leaves_its_successors_files_alone) {
  const temporary_directory empty;
  const temporary_directory parent;
  const std::string directory = parent.path() / "run";
  const auto start = [&] {
    process server{{product_path("clmuxd"), "--dir", directory}, without_drivers(empty)};
    EXPECT_TRUE(eventually([&] { return mentions(server.errors(), {"serving in"}); })) << server.errors();
    return server;
  };
  process first = start();
  first.signal(SIGSTOP);
  fs::remove_all(directory);
  const process second = start();
  first.signal(SIGCONT);
  EXPECT_EQ(first.wait(), 1);
  EXPECT_TRUE(mentions(first.errors(), {directory, "was removed"}));
  EXPECT_EQ(std::distance(fs::directory_iterator{directory}, {}), 3);
  EXPECT_EQ(run({product_path("clmuxctl"), "status"}, {{"CLMUX_DIR", directory}}).status, 0);
}

}  // namespace
}  // namespace clmux::test
