// `inspect`: listing the GPU code in files, and judging it for a card and a driver.
#pragma once

#include <string>
#include <vector>

namespace oldflame::binaries {

// Prints the report, and returns whether every file will work.
bool report_inspection(const std::vector<std::string>& paths, bool as_json);

}  // namespace oldflame::binaries
