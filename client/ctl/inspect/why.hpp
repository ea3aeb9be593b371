#pragma once

#include <string>
#include <vector>

#include "clmux/v1/control.pb.h"

// What one process's unfinished commands are waiting for.
namespace clmux::ctl {

std::string as_tables(const v1::ExplainReply& reply);
/// `others` are further processes that the question led to.
std::string as_json(const v1::ExplainReply& reply, const std::vector<std::uint32_t>& others);
std::string as_graphviz(const v1::ExplainReply& reply);

}  // namespace clmux::ctl
