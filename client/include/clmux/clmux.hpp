#pragma once

// The whole library. It needs C++17. Every function may be called from any thread.

#include "clmux/accessor.hpp"
#include "clmux/board_lease.hpp"
#include "clmux/buffer.hpp"
#include "clmux/context.hpp"
#include "clmux/device.hpp"
#include "clmux/event.hpp"
#include "clmux/exception.hpp"
#include "clmux/graph.hpp"
#include "clmux/handler.hpp"
#include "clmux/host_accessor.hpp"
#include "clmux/kernel.hpp"
#include "clmux/local_accessor.hpp"
#include "clmux/platform.hpp"
#include "clmux/published.hpp"
#include "clmux/queue.hpp"
#include "clmux/usm.hpp"
