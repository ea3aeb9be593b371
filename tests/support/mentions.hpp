#pragma once

#include <string>
#include <vector>

#include <gtest/gtest.h>

namespace clmux::test {

/// Whether the text has every one of the parts.
inline testing::AssertionResult mentions(const std::string& text, const std::vector<std::string>& parts) {
  for (const std::string& part : parts) {
    if (text.find(part) == std::string::npos) return testing::AssertionFailure() << "no `" << part << "` in: " << text;
  }
  return testing::AssertionSuccess();
}

}  // namespace clmux::test
