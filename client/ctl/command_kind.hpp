#pragma once

#include "clmux/v1/trace.pb.h"

namespace clmux::ctl {

/// As JSON and traces have it.
inline const char* kind_name(v1::CommandKind kind) {
  switch (kind) {
    case v1::COMMAND_KIND_KERNEL: return "kernel";
    case v1::COMMAND_KIND_COPY: return "copy";
    case v1::COMMAND_KIND_FILL: return "fill";
    case v1::COMMAND_KIND_UPLOAD: return "upload";
    case v1::COMMAND_KIND_DOWNLOAD: return "download";
    case v1::COMMAND_KIND_REPLAY: return "replay";
    case v1::COMMAND_KIND_HOST_TASK: return "host task";
    case v1::COMMAND_KIND_HOST_ACCESSOR: return "host accessor";
    case v1::COMMAND_KIND_USER_EVENT: return "user event";
    default: return "join";
  }
}

}  // namespace clmux::ctl
