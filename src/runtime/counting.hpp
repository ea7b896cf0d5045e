// The emulator's counts of what kernels do.
#pragma once

#include <cstddef>
#include <functional>

#include "runtime/stream.hpp"

namespace oldflame::runtime {

// Counts the kernels that `work` queues on `stream`, and apart from the rest their loads from the
// watched range. One count runs at a time. Throws std::runtime_error on a real driver.
cuda::Counts count_work(Stream& stream, DevicePtr watched, size_t watched_bytes,
                        const std::function<void()>& work);

}  // namespace oldflame::runtime
