#pragma once

#include <string>

#include "clmux/v1/control.pb.h"

// What one process's unfinished commands are waiting for.
namespace clmux::ctl {

std::string as_tables(const v1::ExplainReply& reply);
std::string as_json(const v1::ExplainReply& reply);
std::string as_graphviz(const v1::ExplainReply& reply);

}  // namespace clmux::ctl
