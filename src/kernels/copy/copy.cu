// Strided copies, casts, quantisation and dequantisation, and gathers and scatters of rows (ggml's
// GET_ROWS and SET_ROWS).
#include "../common/choose.cuh"
#include "../common/elements.cuh"
#include "../qgemm/formats/gguf_blocks.cuh"
#include "row_index.cuh"

namespace oldflame::kernels {

template <typename Unit>
DEVICE void move_unit(const Item& item, Address in) {
  store(item.out, item.reads ? load<Unit>(in) : Unit{});
}

KERNEL(kPointwiseThreads, 4) copy_bytes(CopyParams p, uint32_t first_block) {
  const Item item(p, first_block);
  if (!item.writes) return;
  const Address in = p.in.at(item.index) + item.in_offset;
  switch (p.unit_bytes) {
    case 1: move_unit<uint8_t>(item, in); break;
    case 2: move_unit<uint16_t>(item, in); break;
    case 4: move_unit<uint32_t>(item, in); break;
    case 8: move_unit<Word2>(item, in); break;
    default: move_unit<Word4>(item, in); break;
  }
}

KERNEL(kPointwiseThreads, 4) copy_convert(CopyParams p, uint32_t first_block) {
  const Item item(p, first_block);
  if (!item.writes) return;
  const float value =
      item.reads ? load_element(p.in.type, p.in.at(item.index) + item.in_offset) : 0;
  store_element(p.out.type, item.out, value);
}

// An item is an element, while the input is indexed by block.
template <DType kType>
DEVICE float dequantise(const CopyParams& p, const Item& item) {
  const uint32_t groups = item.index / kGroupSize;
  const uint32_t group = groups % Block<kType>::kGroups;
  const uint32_t i = item.index % kGroupSize;
  const Block<kType> block(p.in.at(groups / Block<kType>::kGroups) + item.in_offset);
  return Scales<kType>(block.scale(group), 0, block.block_scale()).weight(i, block.code(group, i));
}

KERNEL(kPointwiseThreads, 4) copy_dequantise(CopyParams p, uint32_t first_block) {
  const Item item(p, first_block);
  if (!item.writes) return;
  float value = 0;
  if (item.reads) {
    with_type<DType::kQ4_0, DType::kIQ4_XS>(
        p.in.type, [&]<DType kType>() INLINED { value = dequantise<kType>(p, item); });
  }
  store_element(p.out.type, item.out, value);
}

// The value of greatest magnitude sets the scale. Q8_0 is symmetric; the others give that value the
// lowest code, which has no positive twin.
template <DType kType>
DEVICE void quantise(const float (&values)[kGroupSize], float extreme, Address out) {
  constexpr int kZero = quantisation(kType).zero;
  const float scale = kType == DType::kQ8_0 ? abs(extreme) / 127 : extreme / -kZero;
  const float inverse = scale != 0 ? 1 / scale : 0;

  // The block is put together in registers, since its fields share bytes.
  uint32_t half_words[Block<kType>::kBytes / 2] = {narrow_to_half(scale)};
  UNROLL for (uint32_t i = 0; i < kGroupSize; ++i) {
    const float steps = values[i] * inverse;
    const int code = kType == DType::kQ8_0
                         ? static_cast<int>(steps + __builtin_copysignf(0.49999997F, steps))
                         : min(static_cast<int>(steps + (kZero + 0.5F)), 2 * kZero - 1);
    visit_code<kType>(0, i, [&](Field field) {
      const uint32_t bits = code >> field.position & ((1U << field.width) - 1);
      half_words[field.byte / 2] |= bits << (field.byte % 2 * 8 + field.bit);
    });
  }
  UNROLL for (uint32_t i = 0; i < Block<kType>::kBytes / 2; ++i) {
    store<uint16_t>(out + 2 * i, half_words[i]);
  }
}

// An item is a block of the output.
KERNEL(kPointwiseThreads, 2) copy_quantise(CopyParams p, uint32_t first_block) {
  const Item item(p, first_block);
  if (!item.writes) return;
  Address in = p.in.at(item.index);
  float values[kGroupSize];
  float extreme = 0;
  UNROLL for (float& value : values) {
    value = load<float>(in);
    in += p.in_element_stride;
    extreme = abs(value) > abs(extreme) ? value : extreme;
  }
  switch (p.out.type) {
    case DType::kQ4_0: quantise<DType::kQ4_0>(values, extreme, item.out); break;
    case DType::kQ5_0: quantise<DType::kQ5_0>(values, extreme, item.out); break;
    default: quantise<DType::kQ8_0>(values, extreme, item.out); break;
  }
}

}  // namespace oldflame::kernels
