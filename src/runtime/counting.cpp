#include "runtime/counting.hpp"

#include <stdexcept>

namespace oldflame::runtime {

cuda::Counts count_work(Stream& stream, DevicePtr watched, size_t watched_bytes,
                        const std::function<void()>& work) {
  const cuda::Api& api = driver::api();
  if (api.start_counting == nullptr || api.stop_counting == nullptr) {
    throw std::runtime_error(
        "this driver cannot count instructions. Use --emulate, with the emulator of this build.");
  }
  // Otherwise the count of launches would depend on whether the card has other tenants.
  const WholeLaunches whole(stream);
  cuda::Counts counts{};
  stream.synchronize();
  api.start_counting(watched, watched_bytes);
  try {
    work();
    stream.synchronize();
  } catch (...) {
    api.stop_counting(&counts);
    throw;
  }
  api.stop_counting(&counts);
  return counts;
}

}  // namespace oldflame::runtime
