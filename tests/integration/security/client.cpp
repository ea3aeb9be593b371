// A client that answers each line of its input with one line: a number, or an error.
//
//   keep VALUE     stores the value in its buffer, and answers with the address at which kernels see that
//   kept           what its buffer holds
//   load ADDRESS   what a kernel finds there
//   store ADDRESS  has a kernel write there
//   include PATH   builds a program that includes the file, and answers with its macro VALUE

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <string>

#include <clmux/clmux.hpp>

namespace {

using word = std::uint64_t;

const std::string common_source = R"(
  kernel void act(global ulong* answer, global ulong* kept, int action, ulong operand) {
    volatile global ulong* place = (global ulong*)operand;
    if (action == 0) { *kept = operand; *answer = (ulong)kept; }
    if (action == 1) *answer = *kept;
    if (action == 2) *answer = *place;
    if (action == 3) *answer = *place = 1;
    if (action == 4) *answer = VALUE;
  })";

word act(clmux::queue& q, clmux::buffer<word>& kept, const std::string& prelude, int action, word operand) {
  const clmux::kernel code = clmux::build_source(q.get_context(), prelude + common_source).get_kernel("act");
  clmux::buffer<word> answer{clmux::range{1}};
  q.submit([&](clmux::handler& h) {
     h.set_args(clmux::accessor{answer, h, clmux::write_only, clmux::no_init}, clmux::accessor{kept, h}, action,
                operand);
     h.single_task(code);
   }).wait_and_throw();
  return clmux::host_accessor{answer, clmux::read_only}[0];
}

}  // namespace

int main() {
  clmux::queue q{[](const clmux::exception_list& errors) { std::rethrow_exception(*errors.begin()); }};
  clmux::buffer<word> kept{clmux::range{1}};
  for (std::string line; std::getline(std::cin, line);) {
    const std::string verb = line.substr(0, line.find(' '));
    const std::string operand = line.substr(std::min(line.size(), verb.size() + 1));
    try {
      if (verb == "include") {
        // This hides the name from the library, which would send the file. So the compiler has to open it.
        std::cout << act(q, kept, "#line 1 \"" + operand + "\"\n#include __FILE__\n", 4, 0) << std::endl;
      } else {
        const int action = verb == "keep" ? 0 : verb == "kept" ? 1 : verb == "load" ? 2 : 3;
        std::cout << act(q, kept, "#define VALUE 0\n", action, std::strtoull(operand.c_str(), nullptr, 10))
                  << std::endl;
      }
    } catch (const clmux::exception& failure) {
      std::string text = failure.what();
      std::ranges::replace(text, '\n', ' ');
      std::cout << (failure.code() == clmux::errc::device_lost ? "device lost: " : "error: ") << text << std::endl;
    }
  }
}
