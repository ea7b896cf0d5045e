// A card as a ggml device: what it is, and which nodes it takes.
#pragma once

#include "ggml/abi.hpp"
#include "ggml/card.hpp"

namespace oldflame::ggml {

Object make_device(Card& card, const Registry& registry);

}  // namespace oldflame::ggml
