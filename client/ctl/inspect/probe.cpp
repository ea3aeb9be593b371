// clmux-probe: the checks of `clmuxctl doctor` that could crash or hang. Each prints a line: "ok", or what is wrong.
//   load LIBRARY          loads it
//   use [LOCATION...]     uses the default device, then each location, and keeps its session until it is killed

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <numeric>

#include <clmux/clmux.hpp>

namespace {

using namespace clmux;

constexpr std::size_t length = 256;

void report(const std::function<void()>& check) {
  std::string verdict = "ok";
  try {
    check();
  } catch (const std::exception& failure) {
    verdict = failure.what();
  }
  std::replace(verdict.begin(), verdict.end(), '\n', ' ');
  std::cout << verdict << std::endl;
}

/// A device with no compiler can only fill.
void use(queue& work, const property_list& placement, bool runs_kernel) {
  constexpr unsigned start = 7;
  buffer<unsigned> data{range{length}, placement};
  work.fill(accessor{data, write_only}, start);
  std::vector<unsigned> expected(length, start);
  if (runs_kernel) {
    constexpr const char* source =
        "kernel void count(global uint* data) { data[get_global_id(0)] += get_global_id(0); }";
    const kernel count = build_source(work.get_context(), source).get_kernel("count");
    work.submit([&](handler& group) {
      group.set_args(accessor{data, group});
      group.parallel_for(range{length}, count);
    });
    std::iota(expected.begin(), expected.end(), start);
  }
  const host_accessor found{data, read_only};
  if (!std::equal(found.begin(), found.end(), expected.begin()))
    throw std::runtime_error{"the result is wrong: check the device and its driver with the vendor's tools"};
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words{argv + 1, argv + argc};
  if (words.size() == 2 && words[0] == "load") {
    report([&] {
      if (::dlopen(words[1].c_str(), RTLD_NOW) == nullptr) throw std::runtime_error{::dlerror()};
    });
    ::_exit(0);
  }
  if (words.empty() || words[0] != "use") {
    std::cerr << "this program is for clmuxctl to start: run `clmuxctl doctor` instead\n";
    return 1;
  }
  // A failed command also fails the reading of its buffer.
  queue work{[](const exception_list&) {}};
  report([&] { use(work, {}, work.get_device().has(aspect::online_compiler)); });
  for (std::size_t at = 1; at < words.size(); ++at)
    report([&] { use(work, {property::buffer::buffer_location{std::stoi(words[at])}}, false); });
  for (;;) ::pause();
}
