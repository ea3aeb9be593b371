#pragma once

#include <set>
#include <sstream>
#include <string>

#include "clmux/v1/objects.pb.h"

// Once NVIDIA's compiler has seen `-w` or `-Werror`, it applies that to every later build in its process. No other
// option lasts like that.
namespace clmux::server {

using warning_options = std::set<std::string>;

inline bool is_warning_option(const std::string& word) { return word == "-w" || word == "-Werror"; }

/// Those of the request and of its inputs.
inline warning_options warning_options_of(const v1::BuildRequest& request) {
  warning_options found;
  std::istringstream words{request.options()};
  for (std::string word; words >> word;) {
    if (is_warning_option(word)) found.insert(word);
  }
  for (const v1::BuildRequest& input : request.inputs()) found.merge(warning_options_of(input));
  return found;
}

/// For loading a binary. It does not keep runs of spaces, which matter only in a macro's value.
inline std::string without_warning_options(const std::string& options) {
  std::string rest;
  std::istringstream words{options};
  for (std::string word; words >> word;) {
    if (!is_warning_option(word)) rest += word + ' ';
  }
  return rest;
}

}  // namespace clmux::server
