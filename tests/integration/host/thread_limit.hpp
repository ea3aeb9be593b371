#pragma once

namespace clmux::test {

/// From now on, only so many more threads can be started. It stands in for `ulimit -u`, which does not bind root.
void allow_threads(int count);

}  // namespace clmux::test
