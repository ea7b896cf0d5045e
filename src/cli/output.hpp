// Making sure that a command's report was delivered.
#pragma once

namespace oldflame::cli {

// Flushes standard output. Throws std::runtime_error if anything written to it has been lost.
void finish_output();

}  // namespace oldflame::cli
