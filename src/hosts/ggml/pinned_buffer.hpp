// Page-locked host memory, as a ggml buffer type: transfers to and from it do not block.
#pragma once

#include "ggml/card.hpp"

namespace oldflame::ggml {

Object make_pinned_buffer_type(Card& card);

// Whether the address is in a buffer of that type. Freeing one waits for the cards.
bool is_in_pinned_buffer(const void* address);

}  // namespace oldflame::ggml
