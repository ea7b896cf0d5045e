// Removing what terminals and loggers put between the words of a log.
#pragma once

#include <string>
#include <string_view>

namespace oldflame::doctor {

// Printable ASCII and line feeds, from UTF-8. JSON's strings are read, and colour codes removed.
std::string plain_text(std::string_view log);

}  // namespace oldflame::doctor
