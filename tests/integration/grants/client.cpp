// A client that takes an order from each line of its input, and answers it with a line.

#include <iostream>

#include "tests/integration/library/workload.hpp"

namespace clmux::test {
namespace {

class tenant {
 public:
  std::string obey(const std::string& order, const std::string& argument) {
    if (order == "hold") {
      buffer<word>& data = m_held.emplace_back((std::stoul(argument) << 20) / sizeof(word));
      m_work.submit([&](handler& group) { group.fill(accessor{data, group, write_only, no_init}, word{1}); });
      m_work.wait_and_throw();
    } else if (order == "advance") {
      launch(m_work, common_kernel(m_work, "advance"), m_counter, static_cast<word>(std::stoul(argument)));
      m_work.wait_and_throw();
      return std::to_string(contents(m_counter).at(0));
    } else if (order == "publish") {
      const word value = 7;
      m_published.push_back(publish(m_work.get_context(), argument, &value, 1));
    } else if (!open_published<word>(m_work.get_context(), argument)) {
      return "absent";
    }
    return "done";
  }

 private:
  queue m_work{[](const exception_list& errors) { std::rethrow_exception(*errors.begin()); }};
  buffer<word> m_counter = buffer_of({1});
  std::vector<buffer<word>> m_held;
  std::vector<buffer<const word>> m_published;
};

}  // namespace
}  // namespace clmux::test

int main() {
  std::optional<clmux::test::tenant> self;
  for (std::string order, argument; std::cin >> order >> argument;) {
    try {
      if (!self) self.emplace();
      std::cout << self->obey(order, argument) << std::endl;
    } catch (const clmux::exception& failure) {
      std::cout << "error: " << failure.what() << std::endl;
    }
  }
}
