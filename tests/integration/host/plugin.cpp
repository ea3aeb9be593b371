// A plug-in with a queue and a handler of its own.

#include <clmux/clmux.hpp>

extern "C" [[gnu::visibility("default")]] void fill_with_seven(clmux::buffer<int>& data) {
  clmux::queue queue{[](const clmux::exception_list& /*errors*/) { std::abort(); }};
  queue.submit([&](clmux::handler& h) { h.fill(clmux::accessor{data, h, clmux::write_only}, 7); });
  queue.wait_and_throw();
}
