#pragma once

#include "tests/bench/backend.hpp"

namespace clmux::bench {

/// Prints whether the device is a CPU, its compute units and its name once it has a first result. Then it answers each
/// line of standard input with one line:
///
///     items COUNT                      ->  "done"
///     length STEPS                     ->  the kernel's median time on the device
///     run WORK STEPS BATCH START END   ->  how many; when the last ended; the CPU's time; a batch's p99 and worst
///     move ITEMS                       ->  the times up and down
///     copy ITEMS                       ->  the same, for ordinary memory
///     share ITEMS                      ->  "done"
///
/// WORK is "launch", "graph" or "picture". BATCH is the number of launches between waits, and times are as from
/// `now_ns`. Nothing is answered until all the work so far has been checked.
void serve(backend& device);

}  // namespace clmux::bench
