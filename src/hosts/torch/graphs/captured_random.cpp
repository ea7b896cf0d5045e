#include <algorithm>
#include <atomic>

#include "torch/generator.hpp"

namespace oldflame::pytorch {
namespace {

// A bookmark's seed is these arbitrary bits, above the number of its capture.
constexpr uint64_t kBookmarkBits = 0xC7A9'5E1D'B3F0'0000;
constexpr uint64_t kCaptureNumberMask = 0xF'FFFF;

uint64_t& word_of(const at::Tensor& scalar) {
  return *static_cast<uint64_t*>(scalar.mutable_data_ptr());
}

}  // namespace

RandomState CapturedRandom::draw(const Sequence& sequence, uint64_t count) {
  const std::scoped_lock lock(mutex_);
  uint64_t& position = positions_[sequence];
  draws_.push_back({capture_.placeholder_seed(), sequence, position});
  position += count;
  return {draws_.back().placeholder, 0};
}

RandomState CapturedRandom::bookmark(const Sequence& sequence) {
  static std::atomic<uint64_t> captures = 0;
  const std::scoped_lock lock(mutex_);
  if (!bookmark_seed_) bookmark_seed_ = kBookmarkBits | (captures++ & kCaptureNumberMask);
  return {*bookmark_seed_, positions_[sequence]};
}

void CapturedRandom::rewind(const Sequence& sequence, RandomState bookmark) {
  const std::scoped_lock lock(mutex_);
  if (bookmark.seed != bookmark_seed_) {
    capture_.refuse("restoring a generator's state from before the capture",
                    "Restore it before the replay, or checkpoint with preserve_rng_state=False.");
  }
  positions_[sequence] = bookmark.offset;
}

bool CapturedRandom::is_bookmark(RandomState state) {
  return (state.seed & ~kCaptureNumberMask) == kBookmarkBits;
}

CapturedRandom::Draw* CapturedRandom::find(uint64_t placeholder) {
  const auto found = std::ranges::find(draws_, placeholder, &Draw::placeholder);
  return found == draws_.end() ? nullptr : &*found;
}

// Another handle on the scalars keeps them, and not what autograd attaches to them.
void CapturedRandom::save(RandomState placeholder, const SavedRandom& to) {
  const std::scoped_lock lock(mutex_);
  if (Draw* const draw = find(placeholder.seed)) {
    draw->saved = {to.seed.variable_data(), to.offset.variable_data()};
  }
}

RandomState CapturedRandom::load(const SavedRandom& from) {
  const std::scoped_lock lock(mutex_);
  if (find(word_of(from.seed)) != nullptr) return {word_of(from.seed), word_of(from.offset)};
  draws_.push_back({.placeholder = capture_.placeholder_seed(),
                    .sequence = nullptr,
                    .saved = {from.seed.variable_data(), from.offset.variable_data()}});
  return {draws_.back().placeholder, 0};
}

bool CapturedRandom::reads(const at::Tensor& scalar) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(draws_, [&](const Draw& draw) {
    return !draw.sequence &&
           (scalar.is_alias_of(draw.saved.seed) || scalar.is_alias_of(draw.saved.offset));
  });
}

std::vector<RandomState> CapturedRandom::next_keys() {
  const std::scoped_lock lock(mutex_);
  std::map<Sequence, RandomState> starts;
  for (const auto& [sequence, length] : positions_) starts[sequence] = sequence->advance(length);
  std::vector<RandomState> keys;
  keys.reserve(draws_.size());
  for (const Draw& draw : draws_) {
    if (!draw.sequence) {
      keys.push_back({word_of(draw.saved.seed), word_of(draw.saved.offset)});
      continue;
    }
    const RandomState start = starts.at(draw.sequence);
    keys.push_back({start.seed, start.offset + draw.position});
    if (!draw.saved.seed.defined()) continue;
    word_of(draw.saved.seed) = keys.back().seed;
    word_of(draw.saved.offset) = keys.back().offset;
  }
  return keys;
}

}  // namespace oldflame::pytorch
