// MatMulNBits. Its codes are carried over unchanged into one of the block types of the tuned matrix
// kernels, with the zero points taken off and the scales rounded to float16. Weights that fit none
// become floats.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "onnxruntime/arrays.hpp"
#include "onnxruntime/fusion.hpp"
#include "onnxruntime/operator.hpp"
#include "onnxruntime/ort.hpp"
#include "onnxruntime/products.hpp"
#include "ops/core/launching.hpp"
#include "ops/qgemm/packing.hpp"
#include "ops/qgemm/qgemm.hpp"

namespace oldflame::onnx {
namespace {

constexpr int kBlockCodes = 32;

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

  // The smallest that holds every code less its zero point.
  std::optional<DType> block_type() const {
    if (!whole_zeros_ || block_ % kBlockCodes != 0 || depth % kBlockCodes != 0) return {};
    const double largest =
        std::abs(std::ranges::max(scales_, {}, [](double x) { return std::abs(x); }));
    if (!(largest >= 0x1p-12 && largest <= 65504)) return {};  // float16 would not hold them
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

  float value(int64_t row, int64_t k) const {
    const int64_t group = row * blocks_ + k / block_;
    return static_cast<float>((code(row, k) - zeros_[group]) * scales_[group]);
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

Value as_floats(const NBitWeights& weights) {
  std::vector<std::byte> bytes(weights.rows * weights.depth * sizeof(float));
  for (int64_t i = 0; i < weights.rows * weights.depth; ++i) {
    const float value = weights.value(i / weights.depth, i % weights.depth);
    std::memcpy(&bytes[i * sizeof value], &value, sizeof value);
  }
  return literal_bytes(DType::kF32, {weights.rows, weights.depth}, std::move(bytes)).swapped(0, 1);
}

std::vector<Node> convert_weights(const Node& node, Graph& graph) {
  const NBitWeights weights(node, graph);
  Steps steps(node, graph);
  if (const std::optional<DType> type = weights.block_type()) {
    const EdgeId blocks = graph.add_constant(as_blocks(weights, *type));
    steps.add(kBlockMatMul, {node.inputs[0], blocks, node.input(5)}, node.outputs[0]);
    steps.nodes.back().attributes["layout"].ints = {static_cast<int>(*type), weights.depth,
                                                    weights.rows};
  } else {
    const EdgeId floats = steps.add("Cast", {graph.add_constant(as_floats(weights))});
    steps.add("MatMul", {node.inputs[0], floats, node.input(5)}, node.outputs[0]);
  }
  return steps.nodes;
}

ops::Refusal refuse_nbits(const Node& node, const Graph& graph) {
  for (const EdgeId id : {node.input(1), node.input(2), node.input(3)}) {
    if (id != kAbsent && !graph.edges[id].constant) return "its weights are not constants";
  }
  const int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) return "its codes do not have 2, 4 or 8 bits";
  if (std::min({node.integer("K"), node.integer("N"), node.integer("block_size")}) <= 0) {
    return "its K, N or block_size is not positive";
  }
  return refuse_others(node, {0, 1, 2, 3, 5}, 1,
                       {"K", "N", "bits", "block_size", "accuracy_level"});
}

void op_block_matmul(Call& c) {
  const Value x = c.in(0), bytes = c.in(1);
  const Ints layout = c.node.integers("layout");
  const int64_t depth = layout[1], rows = layout[2];
  require(x.extent(-1) == depth, "an input of shape {} does not fit weights of {} by {}", x.shape,
          depth, rows);
  auto weights =
      ops::Tensor::contiguous(c(bytes).data, static_cast<DType>(layout[0]), {depth, rows});
  c.hoist(0, {bytes}, [&] {
    if (!bytes.storage->packed && ops::is_packable(weights))
      ops::pack_weights(c.context(), weights);
    bytes.storage->packed |= weights.packed;
    return c.in(1);
  });
  weights.packed = bytes.storage->packed;

  const Value out = c.empty(DType::kF32, part_of(x.shape, 0, x.rank() - 1) + Ints{rows});
  const auto matrix = [&](const Value& v) { return c(as_matrix(c, v, v.rank() - 1)); };
  ops::QGemm op = {matrix(out), weights, matrix(x)};
  Epilogue rest = Epilogue::of(c);
  if (rest.bias && x.type == DType::kF32 &&
      (rest.bias.shape == Ints{rows} || rest.bias.shape == out.shape)) {
    op.addend = matrix(dense(c, std::exchange(rest.bias, {})));
  }
  c.run(op);
  c.set(0, cast(c, rest.apply(c, out), x.type));
}

constexpr Operator kBlockOperators[] = {
    {"com.microsoft.MatMulNBits", nullptr, Takes::kFloats, 1, refuse_nbits, convert_weights},
    {kBlockMatMul, op_block_matmul},
};

}  // namespace

Operators block_weight_operators() { return kBlockOperators; }

}  // namespace oldflame::onnx
