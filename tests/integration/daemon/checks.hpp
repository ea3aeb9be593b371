#pragma once

#include <algorithm>
#include <filesystem>
#include <initializer_list>
#include <string>

#include <gtest/gtest.h>

#include "tests/support/daemon.hpp"
#include "tests/support/installation.hpp"
#include "tests/support/mentions.hpp"

namespace clmux::test {

inline std::ptrdiff_t count_lines(const std::string& text) { return std::count(text.begin(), text.end(), '\n'); }

/// The program ended with this status, and printed nothing but one line on its standard error.
inline testing::AssertionResult complained(const outcome& ended, int status, std::initializer_list<std::string> parts) {
  if (ended.status == status && ended.output.empty() && count_lines(ended.errors) == 1) {
    return mentions(ended.errors, parts);
  }
  return testing::AssertionFailure() << "status " << ended.status << ", output: " << ended.output
                                     << "\nerrors: " << ended.errors;
}

/// Hides every driver from the ICD loader.
inline environment without_drivers(const temporary_directory& empty) {
  return {{"OCL_ICD_VENDORS", empty.path()}, {"OCL_ICD_FILENAMES", std::nullopt}};
}

}  // namespace clmux::test
