// How the blocks that share one layer's weights find each other, and pass on each step's results.
//
// No card promises that a grid's blocks run at the same time, so a team holds a roll call. The
// first block to arrive waits a short while and closes the roster. Those on it share the work, and
// any that come later return at once. A block therefore only ever waits for one that is running.
#pragma once

#include "../common/primitives.cuh"
#include "rnn_sequence.hpp"

namespace oldflame::kernels {

template <typename T>
DEVICE void store_volatile(Address address, T value) {
  *reinterpret_cast<volatile __attribute__((address_space(1))) T*>(address) = value;
}

// Returns what the word held.
DEVICE uint32_t fetch_and_add(Address address, int32_t amount) {
  auto* const word = reinterpret_cast<__attribute__((address_space(1))) int32_t*>(address);
  return __nvvm_atom_add_gen_i((int32_t*)word, amount);
}

// The team's memory is all zeros when the launch begins.
class RnnTeam {
 public:
  DEVICE RnnTeam(const RnnSequenceParams& p, uint32_t index)
      : p_(p), offset_(index * p.mail_bytes) {
    if (p.slices == 1) return;
    static SHARED Word2 seat;
    if (thread_index() == 0) seat = answer_roll_call();
    sync_block();
    rank = seat.x;
    members = seat.y;
  }

  // A value travels in one 8-byte word with the number of its beat, so it needs no fence. Beats
  // take turns in two sets of words. None is overwritten too soon, since a block sends for a beat
  // only when it has everyone's values for the one before.
  DEVICE void send(uint32_t beat, uint32_t index, float value) const {
    store_volatile(words(beat) + 8 * index, uint64_t{beat + 1} << 32 | as_word(value));
  }

  // Calls keep(index, value) for each of a beat's first `count` values, in one thread or another.
  template <typename Keep>
  DEVICE void receive(uint32_t beat, uint32_t count, Keep keep) const {
    constexpr int kInFlight = 4;
    const Address from = words(beat);
    NO_UNROLL for (uint32_t first = opaque(thread_index()); first < count;
                   first += kInFlight * block_threads()) {
      Word2 found[kInFlight];
      bool missing;
      NO_UNROLL do {
        missing = false;
        UNROLL for (int i = 0; i < kInFlight; ++i) {
          const uint32_t index = min(first + i * block_threads(), count - 1);
          found[i] = bit_cast<Word2>(load_volatile<uint64_t>(from + 8 * index));
        }
        UNROLL for (int i = 0; i < kInFlight; ++i)
          missing |= found[i].y != beat + 1;
      } while (missing);
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        const uint32_t index = first + i * block_threads();
        if (index < count) keep(index, as_float(found[i].x));
      }
    }
  }

  uint32_t rank = 0;
  uint32_t members = 1;  // 0 for a block that came too late

 private:
  static constexpr uint32_t kClosed = 1 << 30;

  DEVICE Address words(uint32_t beat) const {
    return p_.mail + (offset_ + kRnnRosterBytes + beat % 2 * 8 * p_.tile * p_.depth.value);
  }

  DEVICE Word2 answer_roll_call() const {
    const Address arrivals = p_.mail + offset_;
    const Address verdict = arrivals + 4;
    const uint32_t place = fetch_and_add(arrivals, 1);
    uint32_t count = 0;
    if (place == 0) {
      NO_UNROLL for (uint32_t poll = 0; poll < p_.patience; ++poll) {
        if (load_volatile<uint32_t>(arrivals) == p_.team_blocks.value) break;
      }
      count = fetch_and_add(arrivals, kClosed);
      store_volatile(verdict, count);
    } else if (place < kClosed) {
      NO_UNROLL while (count == 0)
        count = load_volatile<uint32_t>(verdict);
    }
    return {place, count};
  }

  const RnnSequenceParams& p_;
  uint32_t offset_;
};

}  // namespace oldflame::kernels
