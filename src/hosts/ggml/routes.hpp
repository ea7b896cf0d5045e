// The ways by which bytes reach a card while it computes. Each is made at its first use and lasts
// as long as the process.
#pragma once

#include <functional>

#include "ggml/card.hpp"
#include "runtime/link.hpp"
#include "runtime/upload_ring.hpp"

namespace oldflame::ggml {

// Card::use() for two different cards. They are taken in one order, so threads cannot deadlock.
template <typename Work>
auto use_both(Card& first, Card& second, Work work) {
  const bool in_order = std::less()(&first, &second);
  return (in_order ? first : second).use([&](ops::Context& outer) {
    return (in_order ? second : first).use([&](ops::Context& inner) {
      return in_order ? work(outer, inner) : work(inner, outer);
    });
  });
}

// A card within its use().
struct CardInUse {
  const Card& card;
  ops::Context& context;
};

// Null if the link needs pinned memory and the system has none. That, and a direct route that loses
// data, are reported once.
runtime::Link* link_between(CardInUse source, CardInUse target);

// Only within the use() of the context's card.
runtime::UploadRing& upload_ring_of(ops::Context& context);

}  // namespace oldflame::ggml
