// Page-locked host memory, as a ggml buffer type: transfers to and from it do not block.
#pragma once

#include "ggml/card.hpp"

namespace oldflame::ggml {

Object make_pinned_buffer_type(Card& card);

}  // namespace oldflame::ggml
