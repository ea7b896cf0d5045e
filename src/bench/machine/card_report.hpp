// What `selftest`, `bench` and `tune` say about the machine, so that a pasted report stands alone.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>

#include "runtime/machine.hpp"

namespace oldflame::bench {

// The machine, with its problems logged.
const runtime::Machine& announced_machine();

// Describes each card, as text or JSON, and lets `examine` add to the card's entry and say whether
// it passed. Returns whether there is a card, and all passed.
using Examine = std::function<bool(runtime::Device&, nlohmann::ordered_json& entry)>;
bool report_on_each_card(bool as_json, const Examine& examine);

// Prints the JSON report of a command that has one entry for each card.
void print_json_report(bool passed, const nlohmann::ordered_json& devices);

}  // namespace oldflame::bench
