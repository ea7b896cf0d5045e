#include "runtime/link.hpp"

#include <algorithm>
#include <random>

#include "runtime/settings.hpp"

namespace oldflame::runtime {
namespace {

using cuda::Result;

// Any refusal only means that copies are staged. Access is never withdrawn, since others in the
// process share the context.
bool gain_access(Device& device, Device& peer) {
  const cuda::Api& api = driver::api();
  int offered = 0;
  if (api.cuDeviceCanAccessPeer == nullptr || api.cuCtxEnablePeerAccess == nullptr ||
      api.cuMemcpyPeerAsync == nullptr ||
      api.cuDeviceCanAccessPeer(&offered, device.handle(), peer.handle()) != Result::kSuccess ||
      offered == 0) {
    return false;
  }
  const driver::ContextScope scope(device.context());
  const Result result = api.cuCtxEnablePeerAccess(peer.context(), 0);
  return result == Result::kSuccess || result == Result::kPeerAccessAlreadyEnabled;
}

}  // namespace

Link::Link(Stream& source, DevicePtr source_probe, Stream& target, DevicePtr target_probe)
    : source_(source),
      target_(target),
      sent_(source.device()),
      ready_(target.device()),
      route_(choose_route(source_probe, target_probe)) {
  if (route_ == Route::kDirect) return;
  staging_.emplace(source.device(), kPieces * kPieceBytes);
  for (size_t i = 0; i < kPieces; ++i) taken_.emplace_back(target.device());
}

void Link::copy(DevicePtr to, DevicePtr from, size_t bytes) {
  if (bytes == 0) return;
  if (route_ == Route::kDirect) return copy_directly(to, from, bytes);
  copy_staged(to, from, bytes);
}

// Access is gained in both directions first, so that the opposite link cannot change the path that
// the driver takes after this one has been checked.
Link::Route Link::choose_route(DevicePtr source_probe, DevicePtr target_probe) {
  // Behind an IOMMU even the check of a direct route can hang, so the user has to ask for one.
  if (!settings().direct_copies || settings().safe) return Route::kStagedByDefault;
  if (!gain_access(source_.device(), target_.device()) ||
      !gain_access(target_.device(), source_.device())) {
    return Route::kStagedNoAccess;
  }
  return pattern_arrives(target_probe, source_probe) ? Route::kDirect : Route::kStagedLossy;
}

// The target starts with the opposite of every bit, so neither a lost write nor a misplaced one can
// pass. Drivers treat short copies apart, so the pattern goes as a short one and a long one.
bool Link::pattern_arrives(DevicePtr to, DevicePtr from) {
  constexpr size_t kShortBytes = 64;
  std::vector<uint32_t> pattern(kProbeBytes / sizeof(uint32_t));
  // NOLINTNEXTLINE(bugprone-random-generator-seed): any varied words will do
  std::ranges::generate(pattern, std::mt19937());
  std::vector<uint32_t> seen(pattern.size());
  std::ranges::transform(pattern, seen.begin(), std::bit_not());

  try {
    source_.upload(from, pattern.data(), kProbeBytes);
    target_.upload(to, seen.data(), kProbeBytes);
    copy_directly(to, from, kShortBytes);
    copy_directly(to + kShortBytes, from + kShortBytes, kProbeBytes - kShortBytes);
    target_.download(seen.data(), to, kProbeBytes);
  } catch (const driver::Error&) {
    // The uploads that were queued may not have read the vectors yet.
    source_.synchronize();
    target_.synchronize();
    throw;
  }
  target_.synchronize();
  return seen == pattern;
}

// The source pushes, since writes cross the bus faster than reads.
void Link::copy_directly(DevicePtr to, DevicePtr from, size_t bytes) {
  target_.record(ready_);
  source_.wait(ready_);
  {
    const driver::ContextScope scope(source_.context_);
    OLDFLAME_DRIVER_CALL(cuMemcpyPeerAsync, to, target_.context_, from, source_.context_, bytes,
                         source_.stream_.get());
  }
  source_.record(sent_);
  target_.wait(sent_);
}

// A wait is for the event as last recorded, so the events can be recorded again at once.
void Link::copy_staged(DevicePtr to, DevicePtr from, size_t bytes) {
  for (size_t done = 0; done < bytes; done += kPieceBytes) {
    const size_t piece = next_piece_++ % kPieces;
    void* const staged = static_cast<char*>(staging_->data()) + piece * kPieceBytes;
    const size_t length = std::min(bytes - done, kPieceBytes);
    source_.wait(taken_[piece]);
    source_.download(staged, from + done, length);
    source_.record(sent_);
    target_.wait(sent_);
    target_.upload(to + done, staged, length);
    target_.record(taken_[piece]);
  }
}

}  // namespace oldflame::runtime
