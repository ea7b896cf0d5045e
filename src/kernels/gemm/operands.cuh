// Loads a GEMM's operands from global memory to shared memory. A thread takes one depth of several
// rows or columns, one element at a time, so every layout and alignment runs the same code at the
// same speed.
#pragma once

#include "tile_scheduler.cuh"

namespace oldflame::kernels {

// A format says how elements are read, and how they become the type of the sums. The visitors get
// a function, so that a choice made at run time is made once for all of a thread's elements.
struct Singles {
  using Sum = float;
  using Raw = uint32_t;
  static DEVICE void with_reader(DType /*type*/, auto visit) {
    visit([](Address address) INLINED { return fetch1(address); });
  }
  static DEVICE void with_widener(DType /*type*/, auto visit) {
    visit([](Raw bits) INLINED { return as_float(bits); });
  }
};

template <DType kType>
struct Shorts {
  using Sum = float;
  using Raw = uint32_t;
  static DEVICE void with_reader(DType /*type*/, auto visit) {
    visit([](Address address) INLINED { return fetch_half_word(address); });
  }
  static DEVICE void with_widener(DType /*type*/, auto visit) {
    visit([](Raw bits) INLINED {
      return kType == DType::kF16 ? widen_half(bits, 0) : widen_bfloat(bits, 0);
    });
  }
};

struct AnyFloats {
  using Sum = float;
  using Raw = uint32_t;
  static DEVICE void with_reader(DType type, auto visit) {
    if (type == DType::kF32) return Singles::with_reader(type, visit);
    Shorts<DType::kF16>::with_reader(type, visit);
  }
  static DEVICE void with_widener(DType type, auto visit) {
    if (type == DType::kF32) return Singles::with_widener(type, visit);
    if (type == DType::kF16) return Shorts<DType::kF16>::with_widener(type, visit);
    Shorts<DType::kBF16>::with_widener(type, visit);
  }
};

// Calls use(read, widen) for one of the float types.
DEVICE void with_format(DType type, auto use) {
  with_type<DType::kF32, DType::kBF16>(type, [&]<DType kType>() INLINED {
    using Format = Either<kType == DType::kF32, Singles, Shorts<kType>>;
    Format::with_reader(kType, [&](auto read) INLINED {
      Format::with_widener(kType, [&](auto widen) INLINED { use(read, widen); });
    });
  });
}

struct Doubles {
  using Sum = double;
  using Raw = double;
  static DEVICE void with_reader(DType /*type*/, auto visit) {
    visit([](Address address) INLINED { return bit_cast<double>(fetch2(address)); });
  }
  static DEVICE void with_widener(DType /*type*/, auto visit) {
    visit([](Raw value) INLINED { return value; });
  }
};

struct Integers {
  using Sum = uint64_t;
  using Raw = uint64_t;
  static DEVICE void with_reader(DType type, auto visit) {
    visit([type](Address address) INLINED { return load_integer(type, address); });
  }
  static DEVICE void with_widener(DType /*type*/, auto visit) {
    visit([](Raw value) INLINED { return value; });
  }
};

// Where kCount depths lie, which are kApart apart. A block decodes each depth once, a thread for
// each, which keeps divisions out of its main loop.
template <int kCount, int kApart = 1>
struct DepthTable {
  struct alignas(16) Left {
    Address address;
    uint32_t with_lower, with_upper;
  };

  // A depth from `end` on, or below 0, is padding.
  DEVICE void fill(const ImplicitGemmParams& p, const Starts& starts, uint32_t first,
                   uint32_t end) {
    const uint32_t depth = first + kApart * thread_index();
    const auto place = p.depth.locate<Address>(depth < end ? depth : 0);
    const uint32_t with_lower = place.coordinates + p.bounds.lower;
    const Left entry = {starts.at[kLeft] + place.offset[kLeft], with_lower,
                        depth < end ? place.coordinates + p.bounds.upper : with_lower};
    vector_at<Word4>(lefts[thread_index()]) = bit_cast<Word4>(entry);
    rights[thread_index()] = starts.at[kRight] + place.offset[kRight];
  }

  DEVICE Left left(uint32_t i) { return bit_cast<Left>(vector_at<Word4>(lefts[i])); }

  Left lefts[kCount];
  Address rights[kCount];
};

// Where a tile's rows lie in the left tensor, and its columns in the right.
template <int kRows, int kColumns, typename Order>
struct OperandPlaces {
  // A barrier must follow.
  DEVICE void fill(const ImplicitGemmParams& p, const Work& work, uint32_t threads) {
    NO_UNROLL for (uint32_t i = thread_index(); i < kRows; i += threads) {
      const auto place = locate_clamped(p.rows, work.row_tile * kRows + Order::index_at(i));
      rows[i] = place.offset[kLeft];
      coordinates[i] = place.coordinates;
    }
    NO_UNROLL for (uint32_t i = thread_index(); i < kColumns; i += threads) {
      columns[i] = locate_clamped(p.columns, work.column_tile * kColumns + Order::index_at(i))
                       .offset[kRight];
    }
  }

  alignas(16) uint32_t rows[kRows];
  uint32_t coordinates[kRows];
  uint32_t columns[kColumns];
};

// A thread's elements of one operand, for one step of kDepth. kLanes threads share each depth.
template <typename Format, int kExtent, int kDepth, int kLanes>
class Slice {
 public:
  static constexpr int kQuads = kExtent / kLanes / 4;

  DEVICE explicit Slice(bool across)
      : depth(across ? thread_index() % kDepth : thread_index() / kLanes),
        lane(across ? thread_index() / kDepth : thread_index() % kLanes) {}

  // This thread's entries of a table in OperandPlaces.
  DEVICE void take(uint32_t* table, Word4 (&own)[kQuads]) const {
    UNROLL for (int q = 0; q < kQuads; ++q) {
      own[q] = vector_at<Word4>(table[4 * (lane + q * kLanes)]);
    }
  }

  DEVICE void fetch(DType type, Address start) {
    Format::with_reader(type, [&](auto read) INLINED {
      UNROLL for (int i = 0; i < 4 * kQuads; ++i) { raw[i] = read(start + offsets[i / 4][i % 4]); }
    });
  }

  // With an address kept for each element, a step costs one addition for each instead of two. The
  // addition has no carry, so the tensor must not cross a multiple of 4 GiB.
  DEVICE void aim(Address start) {
    UNROLL for (int i = 0; i < 4 * kQuads; ++i)
      addresses[i] = opaque(start + offsets[i / 4][i % 4]);
  }
  DEVICE void fetch_and_advance(DType type, uint32_t step) {
    Format::with_reader(type, [&](auto read) INLINED {
      UNROLL for (int i = 0; i < 4 * kQuads; ++i) {
        raw[i] = read(addresses[i]);
        addresses[i] = add_without_carry(addresses[i], step);
      }
    });
  }

  // exists(i) says which elements are not padding.
  DEVICE void gather(DType type, Address start, auto exists) {
    Format::with_reader(type, [&](auto read) INLINED {
      UNROLL for (int i = 0; i < 4 * kQuads; ++i) {
        raw[i] = 0;
        if (exists(i)) raw[i] = read(start + offsets[i / 4][i % 4]);
      }
    });
  }

  const uint32_t depth, lane;
  Word4 offsets[kQuads];
  Address addresses[4 * kQuads];
  typename Format::Raw raw[4 * kQuads] = {};
};

}  // namespace oldflame::kernels
