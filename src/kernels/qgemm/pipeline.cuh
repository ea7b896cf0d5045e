// The software pipeline of the quantised GEMM. A step is 32 of depth. While an engine multiplies
// one step from shared memory, the next waits in registers or is on its way there.
//
// A tile wraps an engine, and is a class with these members:
//
//   Weights          one of the classes in dequantize_tile.cuh
//   kArithmetic      which fixes the form of the prepared activations
//   kTileColumns     of a block, which has kTileRows rows
//   kWeightWords     of shared memory for a step of one row
//   kBuffers         with 2 a step takes one barrier, and with 1 it takes two
//   kScaleLog2       what its results are left multiplied by
//   stage()          dequantises the thread's row of a step into shared memory
//   run(pipeline)    the main loop, which calls fetch_next(), stage_next() and advance() in turn
//   kColumns, kRuns  a thread's results: so many columns, by so many runs of four rows
//   result(c, run)   one run, which lies at column_of(c) and row_of(run) of the tile
#pragma once

#include "dequantize_tile.cuh"
#include "scaling.cuh"

namespace oldflame::kernels {

// A thread's part of one step's prepared activations, which are an image of shared memory.
template <uint32_t kWords>
class Activations {
 public:
  DEVICE Activations(Address prepared, uint32_t step)
      : next_(prepared + step * kWords * 4 + 16 * thread_index()) {}

  DEVICE void fetch(bool moves_on) {
    UNROLL for (uint32_t i = 0; i < kCount; ++i) {
      if (has(i)) vectors_[i] = fetch4(next_ + 16 * kQGemmThreads * i);
    }
    next_ += moves_on ? kWords * 4 : 0;
  }
  DEVICE void stage(uint32_t* shared, uint32_t first = 0, uint32_t stride = 1) const {
    UNROLL for (uint32_t i = first; i < kCount; i += stride) {
      if (has(i)) vector_at<Word4>(shared[4 * (kQGemmThreads * i + thread_index())]) = vectors_[i];
    }
  }

 private:
  static constexpr uint32_t kCount = (kWords / 4 + kQGemmThreads - 1) / kQGemmThreads;

  static DEVICE bool has(uint32_t i) {
    return kQGemmThreads * (i + 1) <= kWords / 4 || kQGemmThreads * i + thread_index() < kWords / 4;
  }

  Address next_;
  Word4 vectors_[kCount];
};

// Where a thread finds a step's operands.
struct StepPlace {
  const TiledProduct& product;
  uint32_t depth, row, weights_batch;
  uint32_t step;       // along the row
  uint32_t tile_step;  // among those of all the prepared tiles
};

template <typename Engine>
class Pipeline {
 public:
  static constexpr uint32_t kWeightWords = Engine::kWeightWords * kTileRows;
  static constexpr uint32_t kActivationWords =
      tile_words(Engine::kArithmetic) * Engine::kTileColumns;
  static constexpr uint32_t kBufferWords = kWeightWords + kActivationWords;
  static constexpr uint32_t kSharedWords = Engine::kBuffers * kBufferWords;

  // Leaves the first of `steps` steps in shared memory.
  DEVICE Pipeline(const StepPlace& first, float row_scale, uint32_t steps, uint32_t* shared)
      : place_(first),
        weights_(weights_at(first)),
        activations_(first.product.in, first.tile_step),
        row_scale_(row_scale),
        steps_left_(static_cast<int32_t>(steps)),
        shared_(shared) {
    fetch(0);
    stage(0);
    sync_block();
  }

  // Of the present step.
  DEVICE uint32_t* weights() const { return buffer(offset_); }
  DEVICE uint32_t* activations() const { return buffer(offset_) + kWeightWords; }

  DEVICE bool has_step() const { return steps_left_ > 0; }

  // Before Volta, a MEMBAR follows each barrier and may wait for loads, so they start just after.
  DEVICE void fetch_next() {
    if (kPrefetches) fetch(1);
  }

  // With one buffer, this ends the thread's reading of the present step. After the last step it
  // stages stale values, which costs less than a branch among the multiplications.
  DEVICE void stage_next() {
    if (!kPrefetches) return fetch_and_stage_next();
    if (Engine::kBuffers == 1) sync_block();
    stage(other_offset());
  }

  // Tensor cores call this in place of stage_next() and the following fetch_next().
  template <int kQuarter>
  DEVICE void stage_next_quarter() {
    uint32_t* next = buffer(other_offset());
    Engine::stage_quarter(weights_, row_scale_, next, kQuarter);
    activations_.stage(next + kWeightWords, kQuarter, 4);
    if (kQuarter == 3) fetch(2);
  }

  DEVICE void advance() {
    sync_block();
    offset_ = other_offset();
    --steps_left_;
  }

 private:
  static constexpr bool kPrefetches = kTarget > 30;  // it takes registers

  static DEVICE Engine::Weights weights_at(const StepPlace& at) {
    return {at.product, at.depth, at.row, at.weights_batch, at.step};
  }

  // sm_30 has no registers to keep addresses in either, so it works them out for each step.
  DEVICE void fetch_and_stage_next() {
    if (steps_left_ == 1) return;
    place_.row = opaque(place_.row);
    place_.weights_batch = opaque(place_.weights_batch);
    place_.step = opaque(place_.step + 1);
    place_.tile_step = opaque(place_.tile_step + 1);
    activations_ = {place_.product.in, place_.tile_step};
    activations_.fetch(false);
    sync_block();
    activations_.stage(activations());
    weights_ = weights_at(place_);
    weights_.fetch(false);
    Engine::stage(weights_, row_scale_, weights());
  }

  DEVICE uint32_t* buffer(uint32_t offset) const {
    return reinterpret_cast<uint32_t*>(reinterpret_cast<char*>(shared_) + offset);
  }
  DEVICE uint32_t other_offset() const {
    return Engine::kBuffers == 1 ? 0 : offset_ ^ 4 * kBufferWords;
  }
  // Loads the step that is `ahead` of the present one, or else the last one again. Behind a branch,
  // ptxas would put the loads off until just before their use.
  DEVICE void fetch(int ahead) {
    const bool moves_on = steps_left_ > ahead + 1;
    weights_.fetch(moves_on);
    activations_.fetch(moves_on);
  }
  DEVICE void stage(uint32_t offset) const {
    Engine::stage(weights_, row_scale_, buffer(offset));
    activations_.stage(buffer(offset) + kWeightWords);
  }

  StepPlace place_;
  Engine::Weights weights_;
  Activations<kActivationWords> activations_;
  float row_scale_;
  int32_t steps_left_;  // with the present one
  uint32_t* shared_;
  uint32_t offset_ = 0;  // of the present buffer, in bytes
};

}  // namespace oldflame::kernels
