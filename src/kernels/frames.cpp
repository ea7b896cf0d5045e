#include "kernels/frames.hpp"

asm(".pushsection " OLDFLAME_FRAMES_SECTION
    ", \"a\"\n"
    "oldflame_frames:\n"
    ".incbin \"" OLDFLAME_FRAMES
    "\"\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const char oldflame_frames[];

namespace oldflame::kernels {

// A compiler cache does not see the file that the assembler reads. This table changes with it.
[[maybe_unused]] constexpr EmbeddedModule kTableOfFrames[] = {
#include OLDFLAME_MODULE_TABLE
};

std::string read_frame(EmbeddedModule::Extent frame) {
  return {oldflame_frames + frame.start, frame.bytes};
}

}  // namespace oldflame::kernels
