// The number in each card's own resource name.
#pragma once

#include <filesystem>
#include <string>

namespace oldflame::kubernetes {

// The first number that is free or is this card's. Links in `folder` keep the numbers through a
// restart of the plugin: were a missing card's number given to the next, the kubelet would count
// that card's units under two names, and hand them out twice. Throws filesystem_error.
int number_of_card(const std::filesystem::path& folder, const std::string& uuid);

}  // namespace oldflame::kubernetes
