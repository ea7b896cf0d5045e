// MatMulNBits. Where its accuracy_level allows, its codes are carried over into one of the block
// types of the tuned matrix kernels. Those keep scales as float16, and from sm_60 on they round the
// activations to float16 or to bytes. Other nodes use kernels that round neither.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "onnxruntime/arrays.hpp"
#include "onnxruntime/fusion.hpp"
#include "onnxruntime/gemm.hpp"
#include "onnxruntime/operator.hpp"
#include "onnxruntime/ort.hpp"
#include "ops/core/launching.hpp"
#include "ops/gemm/gemm.hpp"
#include "ops/qgemm/matmul_nbits.hpp"
#include "ops/qgemm/packing.hpp"
#include "ops/qgemm/qgemm.hpp"

namespace oldflame::onnx {
namespace {

constexpr int kBlockCodes = 32;
constexpr int64_t kInt8AccuracyLevel = 4;
constexpr size_t kScalesInput = 5, kZerosInput = 6;
// Beyond so many tokens, it is cheaper to dequantise the weights (estimated from the bytes moved).
constexpr int64_t kMostGemvTokens = 8;
// Dequantised weights pass through this much memory, a piece at a time.
constexpr int64_t kDequantisedBytes = int64_t{32} << 20;

// The constants of a node, on the host.
class NBitWeights {
 public:
  NBitWeights(const Node& node, const Graph& graph)
      : depth(node.integer("K")),
        rows(node.integer("N")),
        bits_(node.integer("bits", 4)),
        block_(node.integer("block_size")),
        blocks_(ops::divide_up(depth, block_)),
        codes_(graph.edges[node.inputs[1]].constant),
        scales_(graph.edges[node.inputs[2]].constant.read<double>()),
        zeros_(rows * blocks_, 1 << (bits_ - 1)) {
    require(
        codes_.elements() * 8 == rows * blocks_ * block_ * bits_ && scales_.size() == zeros_.size(),
        "the weights or scales of '{}' do not fit its K, N, bits and block_size", node.name);
    if (node.input(3) == kAbsent) return;
    const Value& given = graph.edges[node.input(3)].constant;
    const int64_t row_bytes = ops::divide_up(blocks_ * bits_, 8);
    whole_zeros_ = given.type == DType::kU8;
    require(given.elements() == rows * (whole_zeros_ ? row_bytes : blocks_),
            "the zero points of '{}' do not fit its K, N, bits and block_size", node.name);
    if (!whole_zeros_) zeros_ = given.read<double>();
    for (int64_t i = 0; whole_zeros_ && i < std::ssize(zeros_); ++i) {
      zeros_[i] = field(given.storage->host + i / blocks_ * row_bytes, i % blocks_);
    }
  }

  bool has_float16_scales() const {
    return std::ranges::all_of(scales_, [](double scale) {
      return Ort::Float16_t(static_cast<float>(scale)).ToFloat() == scale;
    });
  }

  // Whether float16 keeps its full precision for the largest scale of each row.
  bool scales_suit_float16() const {
    for (auto row = scales_.begin(); row != scales_.end(); row += blocks_) {
      const auto [least, most] = std::minmax_element(row, row + blocks_);
      const double largest = std::max(-*least, *most);
      if (largest != 0 && !(largest >= 0x1p-14 && largest <= 65504)) return false;
    }
    return true;
  }

  // The smallest that holds every code less its zero point.
  std::optional<DType> block_type() const {
    if (!whole_zeros_ || block_ % kBlockCodes != 0 || depth % kBlockCodes != 0) return {};
    const auto [least, most] = std::ranges::minmax(zeros_);
    const double reach = std::max(most, (1 << bits_) - least);
    if (reach > 128) return {};
    return reach <= 8 ? DType::kQ4_0 : reach <= 16 ? DType::kQ5_0 : DType::kQ8_0;
  }

  void write_block(DType type, int64_t row, int64_t first, uint8_t* block) const {
    const int64_t group = row * blocks_ + first / block_;
    const uint16_t scale = Ort::Float16_t(static_cast<float>(scales_[group])).val;
    std::memcpy(block, &scale, 2);
    const int zero = static_cast<int>(zeros_[group]);
    uint8_t* const nibbles = block + (type == DType::kQ5_0 ? 6 : 2);
    for (int i = 0; i < kBlockCodes; ++i) {
      const int level = code(row, first + i) - zero;
      if (type == DType::kQ8_0) {
        block[2 + i] = static_cast<uint8_t>(level);
        continue;
      }
      const int stored = level + (type == DType::kQ5_0 ? 16 : 8);
      nibbles[i % 16] |= (stored & 15) << i / 16 * 4;
      if (stored >= 16) block[2 + i / 8] |= 1 << i % 8;
    }
  }

  Value unpacked_zeros() const {
    return literal(whole_zeros_ ? DType::kU8 : DType::kF32, {rows, blocks_}, zeros_);
  }

  const int64_t depth, rows;

 private:
  int field(const std::byte* bytes, int64_t index) const {
    return std::to_integer<int>(bytes[index * bits_ / 8]) >> index * bits_ % 8 & ((1 << bits_) - 1);
  }
  int code(int64_t row, int64_t k) const {
    return field(codes_.storage->host, row * blocks_ * block_ + k);
  }

  int64_t bits_, block_, blocks_;
  Value codes_;
  std::vector<double> scales_, zeros_;
  bool whole_zeros_ = true;
};

Value as_blocks(const NBitWeights& weights, DType type) {
  const auto plain = ops::Tensor::contiguous(0, type, {weights.depth, weights.rows});
  const auto size = static_cast<int64_t>(
      ops::is_packable(plain) ? ops::packed_bytes(plain) : weights.rows * plain.row_bytes());
  std::vector<std::byte> bytes(size);
  auto* block = reinterpret_cast<uint8_t*>(bytes.data());
  for (int64_t row = 0; row < weights.rows; ++row) {
    for (int64_t first = 0; first < weights.depth; first += kBlockCodes, block += size_of(type)) {
      weights.write_block(type, row, first, block);
    }
  }
  return literal_bytes(DType::kU8, {size}, std::move(bytes));
}

std::vector<Node> convert_weights(const Node& node, Graph& graph) {
  const NBitWeights weights(node, graph);
  const bool may_round = node.integer("accuracy_level") == kInt8AccuracyLevel;
  const bool suits_blocks = weights.has_float16_scales()
                                ? may_round || graph.target < 60
                                : may_round && weights.scales_suit_float16();
  Steps steps(node, graph);
  if (const std::optional<DType> type = suits_blocks ? weights.block_type() : std::nullopt) {
    const EdgeId blocks = graph.add_constant(as_blocks(weights, *type));
    steps.add(kQGemm, {node.inputs[0], blocks, node.input(5)}, node.outputs[0]);
    steps.nodes.back().attributes["layout"].ints = {static_cast<int>(*type), weights.depth,
                                                    weights.rows, may_round ? 1 : 0};
    return steps.nodes;
  }
  std::vector inputs = {node.inputs[0], node.inputs[1], node.input(5)};
  inputs.resize(kZerosInput + 1, kAbsent);
  inputs[kScalesInput] = node.inputs[2];
  if (node.input(3) != kAbsent) inputs[kZerosInput] = graph.add_constant(weights.unpacked_zeros());
  steps.add(kNBitsMatMul, std::move(inputs), node.outputs[0]);
  steps.nodes.back().attributes = node.attributes;
  return steps.nodes;
}

ops::Refusal refuse_nbits(const Node& node, const Graph& graph) {
  for (const EdgeId id : {node.input(1), node.input(2), node.input(3)}) {
    if (id != kAbsent && !graph.edges[id].constant) return "its weights are not constants";
  }
  const int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) return "its codes do not have 2, 4 or 8 bits";
  if (std::min(node.integer("K"), node.integer("N")) <= 0) return "its K or N is not positive";
  const int64_t block = node.integer("block_size");
  if (block < 16 || !std::has_single_bit<uint64_t>(block)) {
    return "its block_size is not a power of two from 16";
  }
  return refuse_others(node, {0, 1, 2, 3, 5}, 1,
                       {"K", "N", "bits", "block_size", "accuracy_level"});
}

Ints product_shape(const Value& x, int64_t depth, int64_t rows) {
  require(x.extent(-1) == depth, "an input of shape {} does not fit weights of {} by {}", x.shape,
          depth, rows);
  return part_of(x.shape, 0, x.rank() - 1) + Ints{rows};
}

ops::Tensor by_token(Call& c, const Value& x) { return c(as_matrix(c, x, x.rank() - 1)); }

// `op` gives F32 of this shape, and can add a bias or a residual of F32.
template <typename Op>
void run_with_epilogue(Call& c, Op op, const Ints& shape) {
  const Value out = c.empty(DType::kF32, shape);
  op.out = by_token(c, out);
  Epilogue rest = Epilogue::of(c);
  if (rest.bias && rest.bias.type == DType::kF32 &&
      (rest.bias.shape == Ints{shape.back()} || rest.bias.shape == shape)) {
    op.addend = by_token(c, dense(c, std::exchange(rest.bias, {})));
  }
  c.run(op);
  c.set(0, cast(c, rest.apply(c, out), c.in(0).type));
}

void op_qgemm(Call& c) {
  const Value x = c.in(0), bytes = c.in(1);
  const Ints layout = c.node.integers("layout");
  const int64_t depth = layout[1], rows = layout[2];
  const Ints shape = product_shape(x, depth, rows);
  auto weights =
      ops::Tensor::contiguous(c(bytes).data, static_cast<DType>(layout[0]), {depth, rows});
  c.hoist(0, {bytes}, [&] {
    if (!bytes.storage->packed && ops::is_packable(weights))
      ops::pack_weights(c.context(), weights);
    bytes.storage->packed |= weights.packed;
    return c.in(1);
  });
  weights.packed = bytes.storage->packed;
  run_with_epilogue(
      c, ops::QGemm{.weights = weights, .in = by_token(c, x), .may_round = layout[3] != 0}, shape);
}

void op_nbits_matmul(Call& c) {
  const Value x = c.in(0);
  const int64_t depth = c.node.integer("K"), rows = c.node.integer("N");
  const Ints shape = product_shape(x, depth, rows);
  const auto by_row = [&](size_t input) {
    const Value numbers = c.in(input);
    return c.optional(numbers ? reshape(c, numbers, {rows, numbers.elements() / rows}) : numbers);
  };
  const ops::NBitsWeights weights = {*by_row(1), *by_row(kScalesInput), by_row(kZerosInput),
                                     c.node.integer("bits", 4), c.node.integer("block_size")};
  if (x.elements() <= kMostGemvTokens * depth && depth % 8 == 0) {
    Value in = x;
    if (x.type != DType::kF32 || !x.is_dense() || c(x).data % 16 != 0) {
      in = c.empty(DType::kF32, x.shape);
      copy(c, in, x);
    }
    return run_with_epilogue(c, ops::GemvNBits{.weights = weights, .in = by_token(c, in)}, shape);
  }

  const int64_t most = ops::round_up(ops::divide_up(kDequantisedBytes, depth * size_of(x.type)), 8);
  const Value floats = c.empty(x.type, {std::min(rows, most), depth});
  const auto dequantised = [&](int64_t first) {
    const Value piece = floats.sliced(0, 0, std::min(rows - first, most));
    c.run(ops::DequantiseNBits{c(piece), weights.rows(first, piece.shape[0])});
    return piece.swapped(0, 1);
  };
  if (rows <= most) {
    matmul(c, x, dequantised(0), Epilogue::of(c), 0);
    return;
  }
  const Value out = c.empty(x.type, shape), tokens = as_matrix(c, out, out.rank() - 1);
  const ops::Tensor in = by_token(c, x);
  for (int64_t first = 0; first < rows; first += most) {
    const Value piece = dequantised(first);
    c.run(ops::Gemm{.out = c(tokens.sliced(1, first, piece.shape[1])),
                    .a = in,
                    .b = c(piece),
                    .method = kSumsInFp32});
  }
  c.set(0, Epilogue::of(c).apply(c, out));
}

constexpr Operator kMatMulNBitsOperators[] = {
    {"com.microsoft.MatMulNBits", nullptr, Takes::kFloats, 1, refuse_nbits, convert_weights},
    {kQGemm, op_qgemm},
    {kNBitsMatMul, op_nbits_matmul},
};

}  // namespace

Operators matmul_nbits_operators() { return kMatMulNBitsOperators; }

}  // namespace oldflame::onnx
