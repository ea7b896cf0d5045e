// The input and output transforms of Winograd convolution F(4 x 4, 3 x 3), around its 36 GEMMs.
// Memory is their limit, so they take any matrix, and the same two kernels serve images, weights
// and gradients.
#include "winograd.hpp"

#include "../gemm/epilogue.cuh"
#include "../gemm/operands.cuh"

namespace oldflame::kernels {

DEVICE Place<Address> patch_at(const WinogradParams& p, uint32_t index) {
  auto place = p.inner.locate<Address>(p.first_inner + p.inner_count.take(index));
  const auto outer = p.outer.locate<Address>(p.first_outer + index);
  UNROLL for (int role = 0; role < kRoles; ++role)
    place.offset[role] += p.data[role] + outer.offset[role];
  place.coordinates += outer.coordinates;
  return place;
}

DEVICE bool has_column(const WinogradParams& p, uint32_t coordinates, uint32_t x) {
  return x < p.side && coordinates % (1 << kPatchCoordinateBits) + p.x.origin + x < p.x.extent;
}
DEVICE bool has_row(const WinogradParams& p, uint32_t coordinates, uint32_t y) {
  return y < p.side && (coordinates >> kPatchCoordinateBits) + p.y.origin + y < p.y.extent;
}

KERNEL(kWinogradThreads, 5) input_transform(WinogradParams p, uint32_t first_block) {
  const uint32_t index = grid_thread_index(first_block);
  if (index >= p.count) return;
  const auto place = patch_at(p, index);

  uint32_t raw[kPoints][kPoints] = {};
  AnyFloats::with_reader(p.type[kLeft], [&](auto read) INLINED {
    UNROLL for (int y = 0; y < kPoints; ++y) {
      Address next = place.offset[kLeft] + y * p.y.stride[kLeft];
      UNROLL for (int x = 0; x < kPoints; ++x) {
        if (has_row(p, place.coordinates, y) && has_column(p, place.coordinates, x)) {
          raw[y][x] = read(next);
        }
        next += p.x.stride[kLeft];
      }
    }
  });
  float patch[kPoints][kPoints];
  AnyFloats::with_widener(p.type[kLeft], [&](auto widen) INLINED {
    UNROLL for (int i = 0; i < kPoints * kPoints; ++i) {
      patch[i / kPoints][i % kPoints] = widen(raw[i / kPoints][i % kPoints]);
    }
  });

  Address next = p.points + 4 * index;
  NO_UNROLL for (int v = 0; v < kPoints; ++v) {
    float line[kPoints] = {};
    UNROLL for (int i = 0; i < kPoints * kPoints; ++i) {
      const int y = i / kPoints, x = i % kPoints;
      line[x] = fma(p.matrix[v][y], patch[y][x], line[x]);
    }
    UNROLL for (int u = 0; u < kPoints; ++u) {
      float sum = 0;
      UNROLL for (int x = 0; x < kPoints; ++x)
        sum = fma(p.matrix[u][x], line[x], sum);
      store(next, sum);
      next += 4 * p.count;
    }
  }
}

// Patches pass through shared memory, so that lanes write neighbours whatever the layout.
KERNEL(kWinogradThreads, 6) output_transform(WinogradParams p, uint32_t first_block) {
  // The spare entries keep the columns of one patch in different banks.
  static SHARED Float4 columns[kPatch][kWinogradThreads + 2];
  static SHARED Address starts[kRoles - kResult][kWinogradThreads];
  static SHARED uint32_t coordinates[kWinogradThreads];

  const uint32_t first = block_index(first_block) * kWinogradThreads;
  if (const uint32_t own = thread_index(); first + own < p.count) {
    Float4 sums[kPatch] = {};
    Address next = p.points + 4 * (first + own);
    UNROLL for (int v = 0; v < kPoints; ++v) {
      float line[kPatch] = {};
      UNROLL for (int u = 0; u < kPoints; ++u) {
        const float point = as_float(fetch1(next));
        next += 4 * p.count;
        UNROLL for (int x = 0; x < kPatch; ++x)
          line[x] = fma(p.matrix[u][x], point, line[x]);
      }
      UNROLL for (int i = 0; i < kPatch * kPatch; ++i) {
        const int x = i / kPatch, y = i % kPatch;
        sums[x][y] = fma(p.matrix[v][y], line[x], sums[x][y]);
      }
    }
    UNROLL for (int x = 0; x < kPatch; ++x)
      columns[x][own] = sums[x];
    const auto place = patch_at(p, first + own);
    UNROLL for (int role = kResult; role < kRoles; ++role) {
      starts[role - kResult][own] = place.offset[role];
    }
    coordinates[own] = place.coordinates;
  }
  sync_block();

  NO_UNROLL for (uint32_t item = thread_index(); item < kPatch * kWinogradThreads;
                 item += kWinogradThreads) {
    const uint32_t patch = p.across ? item % kWinogradThreads : item / kPatch;
    const uint32_t x = p.across ? item / kWinogradThreads : item % kPatch;
    if (first + patch >= p.count) continue;
    const uint32_t own = coordinates[patch];
    if (!has_column(p, own, x)) continue;
    Address column[kRoles] = {};
    UNROLL for (int role = kResult; role < kRoles; ++role) {
      column[role] = starts[role - kResult][patch] + x * p.x.stride[role];
    }
    const Float4 held = columns[x][patch];
    float sums[] = {held.x, held.y, held.z, held.w};
    const auto rows = [&](int role) INLINED {
      Quad<Address> offsets = 0;
      UNROLL for (int y = 1; y < kPatch; ++y) {
        offsets[y] = has_row(p, own, y) ? y * p.y.stride[role] : 0;
      }
      return offsets;
    };
    epilogue(p, column, sums, rows, [&](int y) INLINED { return has_row(p, own, y); });
  }
}

}  // namespace oldflame::kernels
