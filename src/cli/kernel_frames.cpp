// The command reads the kernels out of the ggml plug-in, which spares the packages a copy.
#include <fmt/format.h>

#include "base/elf.hpp"
#include "ggml/names.hpp"
#include "kernels/frames.hpp"
#include "launcher/programs.hpp"

namespace oldflame::kernels {

std::string read_frame(EmbeddedModule::Extent frame) {
  const std::string path = launcher::own_library(ggml::kPluginFile);
  try {
    base::FileSource plugin(path);
    const auto sections = base::sections_named(plugin, {OLDFLAME_FRAMES_SECTION});
    const EmbeddedModule::Extent last = embedded_modules().back().cubin.frame;
    if (sections.size() != 1 || sections.front().size != uint64_t{last.start} + last.bytes) {
      throw base::Damage("it is not of this build");
    }
    return plugin.read(sections.front().offset + frame.start, frame.bytes);
  } catch (const base::Damage& damage) {
    throw std::runtime_error(
        fmt::format("cannot read the kernels in '{}': {}. Build or install Oldflame again.", path,
                    damage.what()));
  }
}

}  // namespace oldflame::kernels
