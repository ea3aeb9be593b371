#pragma once

#include <functional>

#include <clmux/clmux.hpp>

#include "tests/support/mentions.hpp"

namespace clmux::test {

/// Whether it has this code, and all of `parts` in its text.
inline testing::AssertionResult is_error(const exception& error, errc code,
                                         const std::vector<std::string>& parts = {}) {
  if (error.code() == code) return mentions(error.what(), parts);
  return testing::AssertionFailure() << "the code is " << error.code() << ": " << error.what();
}

/// Whether `action` throws such an exception.
inline testing::AssertionResult throws(errc code, const std::function<void()>& action,
                                       const std::vector<std::string>& parts = {}) {
  try {
    action();
  } catch (const exception& error) {
    return is_error(error, code, parts);
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace clmux::test
