// The compressed kernels: the frames of all modules, one after another.
#pragma once

#include <string>

#include "kernels/embedded_modules.hpp"

// The ELF section that holds them, and nothing else.
#define OLDFLAME_FRAMES_SECTION ".oldflame_kernels"

namespace oldflame::kernels {

// frames.cpp embeds them. A program that defines this itself is linked without that file.
std::string read_frame(EmbeddedModule::Extent frame);

}  // namespace oldflame::kernels
