// Telling our own arguments from those meant for the host.
#pragma once

#include <string>
#include <vector>

namespace oldflame::cli {

using Words = std::vector<std::string>;

struct Arguments {
  Words own;
  Words passed;  // exactly as typed
};

// An option parser would take llama.cpp's -hf for -h -f, so the host's words never reach ours.
// After `run`, they start at "--" or at the first word that is no option. After `serve`, they are
// all words but our own options. `words` excludes the program's name.
Arguments split_arguments(const Words& words);

// Throws UsageError for a blank word, or an option that ends at its "=". Such a value is usually a
// shell variable that is not set, and the parser would take it for no option at all.
void refuse_empty_values(const Words& own);

}  // namespace oldflame::cli
