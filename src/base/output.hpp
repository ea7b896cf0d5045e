// Making sure that a command's report was delivered.
#pragma once

#include <string>

namespace oldflame::base {

// Prints at once, since the next line may be seconds away. Throws std::runtime_error.
void print_now(const std::string& text);

// Flushes standard output. Throws std::runtime_error if anything written to it has been lost.
void finish_output();

}  // namespace oldflame::base
