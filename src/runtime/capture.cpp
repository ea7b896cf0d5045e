#include "runtime/capture.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <stdexcept>

#include "runtime/settings.hpp"

namespace oldflame::runtime {
namespace {

// Placeholders count up from a number of 64 random bits, which no other parameter will equal.
uint64_t unlikely_number() {
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy();
}

}  // namespace

Capture::Capture(Stream& stream, std::shared_ptr<Pool> pool)
    : pool_(std::move(pool)),
      ready_(stream.device()),
      replayed_(stream.device()),
      first_placeholder_(unlikely_number()),
      stretches_(1) {
  include(stream);
}

Capture::~Capture() {
  release_streams();
  try {
    replayed_.synchronize();
  } catch (const driver::Error&) {  // NOLINT(bugprone-empty-catch): a lost context has no work
  }
}

void Capture::include(Stream& stream) {
  const std::scoped_lock lock(mutex_);
  Capture* before = nullptr;
  if (stream.capture_.compare_exchange_strong(before, this)) {
    streams_.push_back(&stream);
  } else if (before != this) {
    throw std::runtime_error("this stream is capturing another graph. Finish that one first.");
  }
}

void Capture::release_streams() {
  for (Stream* const stream : streams_) {
    Capture* self = this;
    stream->capture_.compare_exchange_strong(self, nullptr);
  }
}

uint64_t Capture::placeholder_seed() {
  const std::scoped_lock lock(mutex_);
  return first_placeholder_ + keys_++;
}

void Capture::refuse(std::string_view what, std::string_view remedy) {
  const std::string message =
      fmt::format("{} is not permitted when the stream is capturing a graph. {}", what, remedy);
  const std::scoped_lock lock(mutex_);
  if (failure_.empty()) failure_ = message;
  throw std::runtime_error(message);
}

void Capture::add(const Launch& launch) {
  const std::scoped_lock lock(mutex_);
  LaunchGraph& launches = stretches_.back().launches;
  for (size_t at = 0; at + sizeof(Key) <= launch.params.size(); at += alignof(Key)) {
    Key found{};
    std::memcpy(&found, &launch.params[at], sizeof found);
    if (const uint64_t key = found.seed - first_placeholder_; key < keys_) {
      key_uses_.push_back({&launches, launches.size(), at, key, found.offset});
    }
  }
  launches.add(launch);
}

void Capture::add(std::function<void(Stream&)> call) {
  const std::scoped_lock lock(mutex_);
  stretches_.back().then = std::move(call);
  stretches_.emplace_back();
}

void Capture::finish() {
  const std::scoped_lock lock(mutex_);
  release_streams();
  if (!failure_.empty()) {
    throw std::runtime_error("the capture failed because of an earlier error: " + failure_);
  }
  if (settings().safe) return;  // a replay then launches kernel by kernel
  Device& device = streams_.front()->device();
  for (Stretch& stretch : stretches_) stretch.launches.build(device, !key_uses_.empty());
}

void Capture::replay(Stream& stream, std::span<const Key> keys) {
  if (keys.size() != keys_) throw std::logic_error("a replay needs a key for each placeholder");
  if (stream.capture() != nullptr) throw std::logic_error("a replay cannot be captured");
  for (const KeyUse& use : key_uses_) {
    const Key key = {keys[use.key].seed, keys[use.key].offset + use.offset};
    use.launches->change(use.launch, use.at, std::as_bytes(std::span(&key, 1)));
  }
  for (Stream* const captured : streams_) {
    if (captured == &stream) continue;
    captured->record(ready_);
    stream.wait(ready_);
  }
  for (Stretch& stretch : stretches_) {
    stretch.launches.queue(stream);
    if (stretch.then) stretch.then(stream);
  }
  stream.record(replayed_);
  for (Stream* const captured : streams_) {
    if (captured != &stream) captured->wait(replayed_);
  }
}

}  // namespace oldflame::runtime
