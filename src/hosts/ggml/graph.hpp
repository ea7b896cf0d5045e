// Running a ggml graph.
#pragma once

#include "ggml/abi.hpp"
#include "ggml/card.hpp"

namespace oldflame::ggml {

// Queues the graph's nodes and returns without waiting. Throws std::runtime_error, naming the node.
void queue_graph(Card& card, Graph* graph);

}  // namespace oldflame::ggml
