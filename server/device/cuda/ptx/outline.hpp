#pragma once

#include "server/device/cuda/ptx/tokens.hpp"

namespace clmux::server::ptx {

/// One thing that a module declares or defines, outside any function.
struct item {
  enum class kind { variable, prototype, function, kernel };

  kind what = kind::variable;
  token name;
  tokens all;
  /// Such as `.global` or `.entry`: its first directive that is not about linking.
  token directive;
  /// For a kernel: each parameter, from its `.param`. Then the parenthesis that ends them.
  std::vector<tokens> parameters;
  token parameters_end;
  /// For a function or a kernel: its opening brace, and each statement with its semicolon, without labels and blocks.
  token body_start;
  std::vector<tokens> statements;
};

struct outline {
  token version;
  token architecture;
  std::vector<item> items;
};

/// Refuses a module that is not laid out as NVIDIA's OpenCL compiler lays one out.
common::result<outline> read_outline(tokens module);

}  // namespace clmux::server::ptx
