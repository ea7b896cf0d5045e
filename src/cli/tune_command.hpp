// `tune`: finding the fastest tuning of every card, and keeping it.
#pragma once

namespace oldflame::cli {

// Returns our exit status.
int run_tune(bool as_json);

}  // namespace oldflame::cli
