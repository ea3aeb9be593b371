// Eight processes share one device to find the edges in pictures. All that they ask of clmux is in graph.cpp.

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <CLI/CLI.hpp>

#include "client/examples/edges/clients.hpp"
#include "client/examples/edges/reference.hpp"

namespace edges {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t processes = 8;

void complain(std::string_view text) { fmt::print(stderr, "clmux-demo: {}\n", text); }

/// A path in `folder` that is neither an input nor another job's output.
std::string output_path(const fs::path& folder, const std::string& name, const std::vector<std::string>& inputs,
                        const std::vector<job>& jobs) {
  constexpr std::size_t longest_stem = 200;
  const std::string stem = fs::path{name}.stem().string().substr(0, longest_stem);
  for (int number = 1;; ++number) {
    std::string path = folder / (number == 1 ? stem + "-edges.png" : fmt::format("{}-edges-{}.png", stem, number));
    std::error_code ignored;
    const auto is_input = [&](const std::string& input) { return fs::equivalent(input, path, ignored); };
    const auto is_output = [&](const job& other) { return other.output_path == path; };
    if (std::none_of(inputs.begin(), inputs.end(), is_input) && std::none_of(jobs.begin(), jobs.end(), is_output)) {
      return path;
    }
  }
}

/// Leaves out, with a complaint, the pictures that cannot be read.
std::vector<job> prepare(const std::vector<std::string>& inputs, const fs::path& folder) {
  std::vector<job> jobs;
  const auto add = [&](const std::string& name, picture input) {
    edge_map expected = find_edges_on_host(input);
    jobs.push_back({name, output_path(folder, name, inputs, jobs), std::move(input), std::move(expected)});
  };
  for (const std::string& path : inputs) {
    try {
      add(path, read_picture(path));
    } catch (const std::runtime_error& error) {
      complain(error.what());
    }
  }
  for (unsigned number = 1; inputs.empty() && number <= processes; ++number) {
    add(fmt::format("sample-{}", number), draw_sample(number));
  }
  return jobs;
}

void print_pictures(const std::vector<job>& jobs) {
  constexpr std::size_t weakest_edge = 64;
  fmt::print("\n{:>7}  {:>13}  {:>8}  {}\n", "picture", "size", "on edges", "from and to");
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    const job& work = jobs[index];
    const auto& histogram = work.expected.histogram;
    const double on_edges = std::accumulate(histogram.begin() + weakest_edge, histogram.end(), 0.0);
    fmt::print("{:>7}  {:>13}  {:>7.1f}%  {:?} -> {:?}\n", index + 1,
               fmt::format("{} x {}", work.input.width, work.input.height),
               100 * on_edges / static_cast<double>(work.input.pixels.size()), work.name,
               fs::path{work.output_path}.filename().string());
  }
}

void print_rates(const std::vector<report>& reports, std::size_t jobs) {
  fmt::print("\n{:>7}  {:>8}  {:>6}  {:>10}  {}\n", "process", "pid", "graphs", "megapixels", "pictures");
  double graphs = 0;
  double megapixels = 0;
  double seconds = 0;
  for (std::size_t process = 0; process < reports.size(); ++process) {
    const report& done = reports[process];
    std::vector<std::size_t> numbers = share_of(process, processes, jobs);
    for (std::size_t& number : numbers) ++number;
    const double own_megapixels = static_cast<double>(done.pixels) / 1e6;
    fmt::print("{:>7}  {:>8}  {:>6}  {:>10.1f}  {}\n", process + 1, done.pid, done.pictures, own_megapixels,
               fmt::join(numbers, ", "));
    graphs += static_cast<double>(done.pictures);
    megapixels += own_megapixels;
    seconds = std::max(seconds, done.seconds);
  }
  fmt::print("\nTotal: {:.0f} graphs in {:.2f} s: {:.1f} pictures and {:.1f} megapixels a second.\n", graphs, seconds,
             graphs / seconds, megapixels / seconds);
  fmt::print("That includes making buffers, copying in and out and checking; not start-up, decoding or encoding.\n");
}

int run(const std::vector<std::string>& inputs, const fs::path& folder, std::chrono::duration<double> length) {
  // Choosing a device opens no session, so the clients can still be forked.
  const clmux::device device;
  const std::vector<job> jobs = prepare(inputs, folder);
  if (jobs.empty()) return 1;

  std::error_code error;
  fs::create_directories(folder, error);
  if (error) {
    complain(
        fmt::format("cannot make {:?}: {}; choose another folder with --output", folder.string(), error.message()));
    return 1;
  }

  fmt::print("{} processes share {}\n", processes, device.get_info<clmux::info::device::name>());
  const std::vector<report> reports = run_clients(device, jobs, processes, length);

  std::set<std::string> failures;
  for (const report& done : reports) {
    if (done.failure[0] != '\0') failures.insert(done.failure.data());
  }
  for (const std::string& failure : failures) complain(failure);
  if (!failures.empty()) return 1;

  print_pictures(jobs);
  print_rates(reports, jobs.size());
  fmt::print("Every result matched the host's. The edge pictures are in {:?}.\n", fs::absolute(folder).string());
  return jobs.size() < inputs.size() ? 1 : 0;
}

}  // namespace
}  // namespace edges

int main(int argc, char** argv) try {
  std::vector<std::string> inputs;
  std::string folder = "edges";
  double seconds = 2;

  CLI::App app{"Eight processes find the edges in pictures, on one device.", "clmux-demo"};
  app.add_option("--output", folder, "The folder for the edge pictures")->capture_default_str()->take_last();
  app.add_option("--seconds", seconds, "How long each process repeats its pictures")
      ->capture_default_str()
      ->check(CLI::Range(0.0, 3600.0));
  app.add_option("pictures", inputs, "PNG or JPEG files; with none, samples are drawn");
  CLI11_PARSE(app, argc, argv);

  return edges::run(inputs, folder, std::chrono::duration<double>{seconds});
} catch (const std::exception& error) {
  edges::complain(error.what());
  return 1;
}
