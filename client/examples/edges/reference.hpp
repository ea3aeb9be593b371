#pragma once

#include "client/examples/edges/picture.hpp"

namespace edges {

/// What `edge_finder::find` must give, computed without a device.
edge_map find_edges_on_host(const picture& input);

}  // namespace edges
