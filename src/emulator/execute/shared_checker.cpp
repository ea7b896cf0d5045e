#include "emulator/execute/shared_checker.hpp"

#include <algorithm>
#include <utility>

namespace oldflame::emulator {
namespace {

bool is_subset(const Bitmap& part, const Bitmap& whole) {
  uint64_t outside = 0;
  for (size_t i = 0; i < part.size(); ++i) outside |= part[i] & ~whole[i];
  return outside == 0;
}

void add_to(Bitmap& whole, const Bitmap& part) {
  for (size_t i = 0; i < part.size(); ++i) whole[i] |= part[i];
}

}  // namespace

size_t SharedChecker::DigestHash::operator()(const Digest& digest) const {
  uint64_t hash = digest.events;
  for (const uint32_t word : digest.offsets) hash = hash * 31 + word;
  return hash;
}

void SharedChecker::begin_launch(const SharedLayout& layout) {
  layout_ = layout;
  written_.resize(layout.bitmap_words());
}

void SharedChecker::begin_block() {
  std::ranges::fill(written_, 0);
  reset_interval();
}

void SharedChecker::reset_interval() {
  logged_ = 0;
  examining_ = false;
  digest_.offsets.fill(1);
  // A program belongs to one card, so this covers all that the verdict depends on.
  digest_.events = mix(mix(1, layout_.program->serial), layout_.dynamic_bytes);
}

void SharedChecker::end_interval() {
  if (logged_ == 0) return;
  const auto known = known_.find(digest_);
  if (known != known_.end() && is_subset(known->second.needs, written_)) {
    add_to(written_, known->second.writes);
  } else {
    examine_log();
    add_to(written_, detector_.footprint().writes);
    remember(detector_.footprint());
  }
  reset_interval();
}

void SharedChecker::examine_log() {
  if (!std::exchange(examining_, true)) detector_.begin_interval(layout_);
  const size_t count = std::exchange(logged_, 0);
  for (size_t i = 0; i < count; ++i) detector_.examine((*log_)[i], written_);
}

void SharedChecker::remember(const Footprint& footprint) {
  if (remembered_bytes_ > kMaxRememberedBytes) {
    known_.clear();
    remembered_bytes_ = 0;
  }
  known_.emplace(digest_, footprint);
  remembered_bytes_ += sizeof(Digest) + sizeof footprint + 2 * written_.size() * sizeof(uint64_t);
}

}  // namespace oldflame::emulator
