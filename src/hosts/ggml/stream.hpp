// What ggml calls a backend: a handle for queueing work on a device.
#pragma once

#include "ggml/card.hpp"

namespace oldflame::ggml {

// Touches no card. The host frees it through its table.
Object* new_stream(Card& card);

}  // namespace oldflame::ggml
