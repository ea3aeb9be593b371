#pragma once

#include <cstdlib>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

namespace clmux::test::fuzz {

// Each target defines these two.

/// Aborts if the product mishandles the input.
void try_input(std::string_view input);
/// Valid inputs to start from.
std::vector<std::string> examples();

inline void require(bool holds, const char* promise) {
  if (holds) return;
  std::cerr << "broken: " << promise << '\n';
  std::abort();
}

}  // namespace clmux::test::fuzz
