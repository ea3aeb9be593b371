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
    case v1::COMMAND_KIND_BUILD: return "build";
    case v1::COMMAND_KIND_START: return "start-up";
    case v1::COMMAND_KIND_READ: return "read";
    case v1::COMMAND_KIND_WRITE: return "write";
    case v1::COMMAND_KIND_MAP: return "map";
    case v1::COMMAND_KIND_UNMAP: return "unmap";
    default: return "join";
  }
}

}  // namespace clmux::ctl
