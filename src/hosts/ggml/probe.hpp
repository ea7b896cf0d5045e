// Finding a host's layout by watching what its functions do with objects of our making.
#pragma once

#include "ggml/host_library.hpp"
#include "ggml/layout.hpp"

namespace oldflame::ggml {

// Throws std::runtime_error, with what was seen, if no known layout fits.
const Layout& probe_layout(const HostLibrary& core);

}  // namespace oldflame::ggml
