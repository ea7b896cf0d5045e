// Telling the user about work that stays on the CPU.
//
// ggml never says that it has given a node to the CPU. Its scheduler asks about the nodes of a
// graph, some of them several times, shows us our parts, and then may or may not run them: hosts
// also plan graphs just to measure them, or to see whether flash attention is on offer. So a
// declined node counts as a fallback once the plan that it was in is run.
#pragma once

#include <string>

#include "ggml/abi.hpp"

namespace oldflame::ggml {

// The answers to the scheduler's questions. The first after a plan starts the next plan.
void note_accepted();
void note_declined(const Tensor& node, const std::string& reason);

// The scheduler has asked all its questions, and some of the graph is ours.
void note_plan_complete();

// Counts the fallbacks of the plan being run. False if strict mode forbids going on.
bool note_plan_runs();

// The host waits for results. This counts the fallbacks of a plan that gave us no part.
void note_host_waits();

// The host has asked where to run this GEMM, whose weights it keeps in its own memory. Says,
// once, that the model is split with the CPU or is not on the card at all.
void note_weights_on_host(const Tensor& gemm);

}  // namespace oldflame::ggml
