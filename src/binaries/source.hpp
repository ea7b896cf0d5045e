// The words in which this layer reads files.
#pragma once

#include "base/source.hpp"

namespace oldflame::binaries {

using base::Damage;
using base::field;
using base::FileSource;
using base::MemorySource;
using base::Source;

}  // namespace oldflame::binaries
