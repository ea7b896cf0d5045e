// Random number generators: a Philox key, and how far its counter has got.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/capture.hpp"

namespace oldflame::pytorch {

using RandomState = runtime::Capture::Key;

// The state of `generator`, or of the current card's own, whose offset then moves on by `count`.
// In a capture it is a placeholder, which must reach a kernel's parameters as a Key, though with
// anything added to its offset.
RandomState next_random(const std::optional<at::Generator>& generator, uint64_t count);

// A state that a gradient needs again, as two scalars on the host.
struct SavedRandom {
  at::Tensor seed, offset;
};
// If these calls are captured, each replay writes the scalars, or reads them.
SavedRandom save_random(RandomState state);
RandomState load_random(const SavedRandom& saved);

at::Generator new_generator(c10::DeviceIndex index);
// It does not start the driver, nor check that the card exists. -1 stands for the current one.
const at::Generator& default_generator(c10::DeviceIndex index);
// Seeds every card's own generator, without starting the driver.
void seed_all(uint64_t seed);

// What generators share through graphsafe_get_state().
struct RandomSequence {
  RandomState advance(uint64_t count);

  std::mutex mutex;
  RandomState state;
};

// The draws of one capture. It leaves the generators alone, and each replay moves them on as the
// same calls would in eager mode. Thread-safe.
class CapturedRandom {
 public:
  using Sequence = std::shared_ptr<RandomSequence>;

  explicit CapturedRandom(runtime::Capture& capture) : capture_(capture) {}

  RandomState draw(const Sequence& sequence, uint64_t count);
  // A state that only rewind() takes, for checkpointing within the capture.
  RandomState bookmark(const Sequence& sequence);
  void rewind(const Sequence& sequence, RandomState bookmark);
  static bool is_bookmark(RandomState state);

  void save(RandomState placeholder, const SavedRandom& to);
  RandomState load(const SavedRandom& from);
  // Whether replays read this scalar of the host's.
  bool reads(const at::Tensor& scalar);

  // One for each placeholder.
  std::vector<RandomState> next_keys();

 private:
  struct Draw {
    uint64_t placeholder;
    Sequence sequence;  // or null, if the key is read from `saved`
    uint64_t position = 0;
    SavedRandom saved = {};
  };

  Draw* find(uint64_t placeholder);

  runtime::Capture& capture_;
  std::mutex mutex_;
  std::optional<uint64_t> bookmark_seed_;
  std::map<Sequence, uint64_t> positions_;  // from where the sequence stands when a replay starts
  std::vector<Draw> draws_;
};

}  // namespace oldflame::pytorch
