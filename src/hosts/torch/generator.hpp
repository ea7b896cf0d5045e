// Random number generators: a Philox key, and how far its counter has got.
#pragma once

#include <ATen/core/Generator.h>

#include <optional>

namespace oldflame::pytorch {

struct RandomState {
  uint64_t seed;
  uint64_t offset;
};

// The state of `generator`, or of the current card's own, whose offset then moves on by `count`.
RandomState next_random(const std::optional<at::Generator>& generator, uint64_t count);

at::Generator new_generator(c10::DeviceIndex index);
// It does not start the driver, nor check that the card exists. -1 stands for the current one.
const at::Generator& default_generator(c10::DeviceIndex index);
// Seeds every card's own generator, without starting the driver.
void seed_all(uint64_t seed);

}  // namespace oldflame::pytorch
