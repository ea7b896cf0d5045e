// Copies, queued on a stream of the current context.
#pragma once

#include <cstddef>

#include "emulator/device/machine.hpp"

namespace oldflame::emulator {

struct Rows {
  size_t bytes;  // of each
  size_t count = 1;
  size_t card_pitch = 0;
  size_t host_pitch = 0;
};

// Both use the host's memory when the copy runs, even if it is pageable. NVIDIA documents only that
// an asynchronous copy of such memory might wait.
void upload(Machine& machine, cuda::Stream stream, cuda::DevicePtr to, const std::byte* from,
            const Rows& rows);
void download(Machine& machine, cuda::Stream stream, std::byte* to, cuda::DevicePtr from,
              const Rows& rows);
// One of the two above.
void copy_rows(Machine& machine, cuda::Stream stream, const cuda::Copy2D& copy);
// With unified addressing, either address may be on any card.
void copy_on_cards(Machine& machine, cuda::Stream stream, cuda::DevicePtr to, cuda::DevicePtr from,
                   size_t bytes);

}  // namespace oldflame::emulator
