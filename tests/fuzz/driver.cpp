#include <cstdint>
#include <fstream>
#include <random>

#include "tests/fuzz/target.hpp"

namespace fuzz = clmux::test::fuzz;

#ifdef CLMUX_LIBFUZZER

/// Puts the examples in the corpus, which is the last argument.
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  int number = 0;
  for (const std::string& example : fuzz::examples())
    std::ofstream{(*arguments)[*count - 1] + ("/example-" + std::to_string(++number))} << example;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  fuzz::try_input({reinterpret_cast<const char*>(bytes), size});
  return 0;
}

#else

int main() {
  std::mt19937_64 random{1};
  for (const std::string& example : fuzz::examples()) {
    for (int round = 0; round < 500; ++round) {
      std::string input = example;
      for (int changes = round % 4; changes > 0; --changes)
        input[random() % input.size()] = static_cast<char>(random());
      if (round % 10 == 9) input.resize(random() % input.size());
      fuzz::try_input(input);
    }
  }
}

#endif
