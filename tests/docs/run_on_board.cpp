// run_on_board PROGRAM SOURCE: runs the program on the simulated board, with the path of an image of that OpenCL C.

#include <fstream>
#include <iostream>
#include <iterator>

#include "tests/support/board/simulated_board.hpp"
#include "tests/support/daemon.hpp"

namespace test = clmux::test;

int main(int argc, char** argv) try {
  constexpr int skipped = 77;
  if (argc != 3) throw std::invalid_argument{"usage: run_on_board PROGRAM SOURCE"};
  if (!test::simulated_board::available()) {
    std::cout << "skipped: the simulated board needs PoCL: install pocl-opencl-icd\n";
    return skipped;
  }
  std::ifstream file{argv[2]};
  if (!file) throw std::runtime_error{std::string{"cannot read "} + argv[2]};
  const std::string source{std::istreambuf_iterator<char>{file}, {}};
  const test::temporary_directory files;
  const std::string image = files.write("image.aocx", test::simulated_board::image(source));

  const test::simulated_board board{{.online_compiler = false}};
  test::environment changes;
  for (const std::string& setting : board.environment()) {
    const std::size_t equals = setting.find('=');
    changes[setting.substr(0, equals)] = setting.substr(equals + 1);
  }
  const test::daemon server{{}, changes};
  const test::outcome ended = test::run({argv[1], image}, server.client_environment({{"CLMUX_DEVICE", std::nullopt}}));
  std::cout << ended.output << ended.errors << server.log();

  const test::board_journal seen = board.journal();
  if (ended.status != 0) throw std::runtime_error{"the example ended with status " + std::to_string(ended.status)};
  if (seen.launches.empty()) throw std::runtime_error{"the example ran no kernel on the board"};
  if (!seen.violations.empty()) throw std::runtime_error{"the example would harm a board: " + seen.violations.front()};
  return 0;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
