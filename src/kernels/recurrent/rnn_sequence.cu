// An RNN, GRU or LSTM over whole sequences, and its backward pass, with the recurrent weights in
// registers from the first step to the last.
//
// A block holds a slice of up to 49,152 weights. In each beat it multiplies them by the vectors of
// a few sequences, and then a thread for each unit of each sequence works out its gates. Weights of
// several slices are shared by a team of blocks, which send each other their parts of the vectors.
// A team with fewer members than slices loads each slice again for every beat.
#include "../common/block_reduce.cuh"
#include "../common/elements.cuh"
#include "rnn_cells.cuh"
#include "rnn_team.cuh"

namespace oldflame::kernels {

// Shared memory holds each sequence's vector, padded with zeros, and then its [row][part] sums.
class RnnSlice {
 public:
  DEVICE explicit RnnSlice(const RnnSequenceParams& p) : p_(p) {}

  DEVICE float& element(uint32_t sequence, uint32_t column) const {
    const uint32_t part = column >> p_.span_log2;
    return memory()[sequence * pitch() + part * kRnnPartPitch + column - (part << p_.span_log2)];
  }

  DEVICE void clear_vectors() const {
    NO_UNROLL for (uint32_t i = thread_index(); i < p_.tile * pitch(); i += block_threads())
      memory()[i] = 0;
  }

  DEVICE void load(uint32_t slice, uint32_t direction) {
    const uint32_t first = (direction * p_.slices + slice) * kRnnSliceRuns + thread_index();
    const Address own = p_.weights + 16ULL * first;
    UNROLL for (int i = 0; i < kRnnChunks * kRnnRows; ++i)
      weights_[i / kRnnRows][i % kRnnRows] = fetch_floats(own + 16 * kRnnThreads * i);
  }

  DEVICE void multiply(uint32_t sequences) const {
    const uint32_t thread = opaque(thread_index());
    if (thread >= holders()) return;
    const float* from = memory() + kRnnPartPitch * p_.parts.remainder(thread);
    float* to = sums(0) + thread;
    NO_UNROLL for (uint32_t done = 0; done < sequences; ++done) {
      float totals[kRnnRows] = {};
      add_chunks<0>(from, totals);
      if (1 << p_.span_log2 == 4 * kRnnChunks) add_chunks<kRnnChunks / 2>(from, totals);
      UNROLL for (int r = 0; r < kRnnRows; ++r)
        to[r * holders()] = totals[r];
      from += pitch();
      to += kRnnRows * holders();
    }
  }

  // One for each of the unit's rows.
  DEVICE Float4 products_of(uint32_t sequence, uint32_t unit) const {
    float* const first = sums(sequence) + unit * p_.parts.value;
    Float4 totals = {};
    NO_UNROLL for (uint32_t part = 0; part < p_.parts.value; part += 4) {
      UNROLL for (uint32_t gate = 0; gate < 4; ++gate) {
        if (gate > 0 && gate >= p_.row_gates) continue;
        const auto four = vector_at<Float4>(first[gate * p_.units.value * p_.parts.value + part]);
        totals[gate] += (four.x + four.y) + (four.z + four.w);
      }
    }
    return totals;
  }

  // To the nearest of 256 even steps that span the vector and 0. A warp takes a sequence.
  DEVICE void round_vectors(uint32_t sequences) const {
    const uint32_t thread = opaque(thread_index());
    NO_UNROLL for (uint32_t sequence = thread / kWarpSize; sequence < sequences;
                   sequence += block_threads() / kWarpSize) {
      float above = 0, below = 0;
      NO_UNROLL for (uint32_t i = thread % kWarpSize; i < p_.size; i += kWarpSize) {
        above = max(above, element(sequence, i));
        below = max(below, -element(sequence, i));
      }
      above = reduce_lanes<Max>(above);
      below = reduce_lanes<Max>(below);
      const float scale = above + below == 0 ? 1 : (above + below) / 255;
      const float zero = round_to_even(min(below / scale, 255.0F));
      NO_UNROLL for (uint32_t i = thread % kWarpSize; i < p_.size; i += kWarpSize) {
        float& value = element(sequence, i);
        value = min(max(round_to_even(value / scale), -zero), 255 - zero) * scale;
      }
    }
  }

 private:
  static DEVICE float* memory() {
    static SHARED float floats[kRnnSharedFloats];
    return floats;
  }
  DEVICE uint32_t pitch() const { return kRnnPartPitch * p_.parts.value; }
  DEVICE uint32_t holders() const { return p_.groups * p_.parts.value; }
  DEVICE float* sums(uint32_t sequence) const {
    return memory() + p_.tile * pitch() + sequence * kRnnRows * holders();
  }

  template <int kFirst>
  DEVICE void add_chunks(const float* from, float (&totals)[kRnnRows]) const {
    UNROLL for (int c = kFirst; c < kFirst + kRnnChunks / 2; ++c) {
      const Float4 x = vector_at<const Float4>(from[4 * c]);
      UNROLL for (int i = 0; i < 4 * kRnnRows; ++i) {
        float& total = totals[i % kRnnRows];
        total = fma(weights_[c][i % kRnnRows][i / kRnnRows], x[i / kRnnRows], total);
      }
    }
  }

  const RnnSequenceParams& p_;
  Float4 weights_[kRnnChunks][kRnnRows] = {};
};

template <typename Cell>
DEVICE void take_steps(const RnnSequenceParams& p, uint32_t first_block) {
  constexpr bool kForward = __is_same(Cell, ForwardCell);
  const uint32_t team_index = p.team_blocks.quotient(block_index(first_block));
  const RnnTeam team(p, team_index);
  if (team.members == 0) return;
  const bool resident = team.members == p.slices;

  RnnUnit unit;
  uint32_t tile = p.first_team + team_index;
  unit.direction = p.directions.take(tile);
  const uint32_t sequences = min(p.tile, p.sequences - tile * p.tile);
  uint32_t own_sequence = thread_index();
  const uint32_t own_unit = p.units.take(own_sequence);
  unit.sequence = tile * p.tile + min(own_sequence, sequences - 1);
  unit.length = p.lengths != 0 ? max(load<int32_t>(p.lengths + 4ULL * unit.sequence), 0) : p.steps;

  RnnSlice slice(p);
  Cell cell(p);
  slice.clear_vectors();
  NO_UNROLL for (uint32_t beat = 0; beat <= p.beats; ++beat) {
    if (beat > 0 && p.slices > 1) {
      sync_block();
      team.receive(beat - 1, sequences * p.depth.value, [&](uint32_t index, float value) INLINED {
        const uint32_t column = p.depth.take(index);
        slice.element(index, column) = value;
      });
    }
    if (kForward && beat > 0 && p.quantise) {
      sync_block();
      slice.round_vectors(sequences);
    }
    NO_UNROLL for (uint32_t part = team.rank; part < p.slices; part += team.members) {
      if (resident == (beat == 0)) slice.load(part, unit.direction);
      sync_block();
      unit.index = opaque(part * p.units.value + own_unit);
      const bool busy = own_sequence < sequences && unit.index < p.size;
      if (busy && (beat == 0 || !resident)) {
        const auto state = [&](Address first, Address last) INLINED {
          const Address from = beat == 0 ? first : last;
          return from != 0 && unit.length > 0 ? load<float>(from + unit.state_offset(p)) : 0;
        };
        cell.hidden = state(p.first_hidden, p.last_hidden);
        cell.memory = state(p.first_memory, p.last_memory);
      }
      if (busy) cell.fetch(unit, beat);
      if (beat > 0) slice.multiply(sequences);
      sync_block();
      if (!busy) continue;
      const auto sums = [&]() INLINED { return slice.products_of(own_sequence, own_unit); };
      cell.update(unit, beat, sums, [&](uint32_t index, float value) INLINED {
        if (p.slices > 1) return team.send(beat, own_sequence * p.depth.value + index, value);
        slice.element(own_sequence, index) = value;
      });
      if (resident && beat < p.beats) continue;
      store(p.last_hidden + unit.state_offset(p), cell.hidden);
      if (p.last_memory != 0) store(p.last_memory + unit.state_offset(p), cell.memory);
    }
  }
}

// Lays the weights out as RnnSlice::load() reads them, a run of four to a thread, with zeros where
// there are none. The blocks after those clear the teams' mail.
KERNEL(kRnnThreads, 2) rnn_prepare(RnnPrepareParams p, uint32_t first_block) {
  uint32_t block = block_index(first_block);
  const Address own = 16ULL * thread_index();
  if (block >= p.weight_blocks) {
    const uint64_t offset = 16ULL * kRnnThreads * (block - p.weight_blocks) + own;
    if (offset < p.mail_bytes) store(p.mail + offset, Word4{});
    return;
  }
  const Address to = p.out + 16ULL * kRnnThreads * block + own;
  uint32_t group = thread_index();
  const uint32_t span = 1 << p.span_log2;
  const uint32_t start = span * p.parts.take(group);
  const uint32_t offset = block / kRnnRows % kRnnChunks * 4;
  uint32_t gate = group + block % kRnnRows * p.groups;
  uint32_t direction = block / (kRnnRows * kRnnChunks);
  const uint32_t unit = p.slices.take(direction) * p.units.value + p.units.take(gate);
  const bool exists = offset < span && group < p.groups && gate < p.row_gates && unit < p.size;
  Float4 run = {};
  UNROLL for (uint32_t i = 0; i < 4; ++i) {
    const uint32_t column = start + offset + i;
    if (!exists || column >= p.depth) continue;
    run[i] = load_element(p.type, p.in.at(column, gate * p.size + unit, direction));
  }
  store(to, run);
}

KERNEL(kRnnThreads, 1) rnn_sequence(RnnSequenceParams p, uint32_t first_block) {
  take_steps<ForwardCell>(p, first_block);
}

KERNEL(kRnnThreads, 1) rnn_sequence_backward(RnnSequenceParams p, uint32_t first_block) {
  take_steps<BackwardCell>(p, first_block);
}

}  // namespace oldflame::kernels
