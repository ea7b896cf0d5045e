// Operators that draw random numbers. A node's nth run takes stream n of its seed.
#include "ops/random/random.hpp"

#include <bit>
#include <random>

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/operator.hpp"

namespace oldflame::onnx {
namespace {

using ops::Distribution;

constexpr const char* kTrainingDropout = "oldflame.TrainingDropout";

// Leaves the node with a whole number as its seed.
std::vector<Node> with_seed(const Node& node, Graph& graph) {
  uint64_t seed = 0;
  if (node.has("seed")) {
    seed = node.integer("seed", std::bit_cast<int64_t>(node.real("seed")));
  } else if (graph.seed) {
    seed = *graph.seed ^ std::hash<std::string>()(graph.edges[node.outputs[0]].name);
  } else {
    std::random_device device;
    seed = std::uniform_int_distribution<uint64_t>()(device);
  }
  Node seeded = node;
  seeded.attributes["seed"] = {.ints = {static_cast<int64_t>(seed)}};
  return {seeded};
}

// The card counts the runs, so that a replay draws new numbers too.
void draw(Call& c, Distribution distribution, const Value& out, const ops::Random::Parameter& a,
          const ops::Random::Parameter& b = {}) {
  const ops::Tensor runs = c(c.hoist(0, {}, [&] {
    Value none = c.empty(DType::kI64, {});
    c.run(ops::fill(c(none), 0));
    return none;
  }));
  const auto seed = static_cast<uint64_t>(c.node.integer("seed"));
  c.run(ops::Random{distribution, c(out), {.seed = seed, .stream_base = runs.data}, a, b});
  c.run(ops::Pointwise{Function::kAdd, runs, {runs, 1}});
}

// Shaped like its input, if it has one.
Value drawn_output(Call& c) {
  return c.output(0, c.output_type(0), c.has(0) ? c.in(0).shape : c.node.integers("shape"));
}

void op_normal(Call& c) {
  draw(c, Distribution::kNormal, drawn_output(c), c.node.real("mean"), c.node.real("scale", 1));
}

void op_uniform(Call& c) {
  const double low = c.node.real("low"), high = c.node.real("high", 1);
  require(low <= high, "low, {}, is above high, {}", low, high);
  draw(c, Distribution::kUniform, drawn_output(c), low, high);
}

void op_bernoulli(Call& c) { draw(c, Distribution::kBernoulli, drawn_output(c), c(c.in(0))); }

// The running totals are FP64, so that their rounding gives no chance to a class that has none.
void op_multinomial(Call& c) {
  const Value logits = c.in(0);
  require(logits.rank() == 2 && logits.shape[1] > 0, "the shape {} is not [batches, classes]",
          logits.shape);
  const Ints shape = {logits.shape[0], c.node.integer("sample_size", 1)};
  const Value chances = softmax(c, cast(c, logits, DType::kF64), 1, false);
  const Value totals = c.empty(DType::kF64, logits.shape), draws = c.empty(DType::kF64, shape);
  c.run(ops::Scan{ops::Reduction::kSum, c(totals), c(chances)});
  draw(c, Distribution::kUniform, draws, 0.0, 1.0);
  // The last class takes whatever the others leave.
  const Value bounds = totals.sliced(1, 0, logits.shape[1] - 1);
  c.set(0, search_sorted(c, ops::Seek::kFirstAbove, bounds, draws, c.output_type(0)));
}

void op_inference_dropout(Call& c) {
  c.set(0, c.in(0));
  c.set(1, scalar(DType::kBool, 1).stretched(c.in(0).shape));
}

void op_training_dropout(Call& c) {
  if (c.integer(2) == 0) return op_inference_dropout(c);
  const double ratio = c.real(1, 0.5);
  require(ratio >= 0 && ratio < 1, "the ratio, {}, must be from 0 to just below 1", ratio);
  const Value x = c.in(0), kept = c.output(1, DType::kBool, x.shape);
  draw(c, Distribution::kBernoulli, kept, 1 - ratio);
  compute(c, Function::kMulScaled, {x, kept, 1 / (1 - ratio)}, x.type, 0);
}

std::vector<Node> choose_dropout(const Node& node, Graph& graph) {
  if (node.input(2) == kAbsent) return {node};
  const Value& training = graph.edges[node.input(2)].constant;
  if (training && training.read<int64_t>() == Ints{0}) return {node};
  Node changed = node;
  changed.type = kTrainingDropout;
  return with_seed(changed, graph);
}

constexpr Operator drawing(std::string_view type, void (*run)(Call&)) {
  return {.type = type, .run = run, .rewrite = with_seed, .draws = true};
}

constexpr Operator kRandomOperators[] = {
    drawing("RandomNormal", op_normal),
    drawing("RandomNormalLike", op_normal),
    drawing("RandomUniform", op_uniform),
    drawing("RandomUniformLike", op_uniform),
    drawing("Bernoulli", op_bernoulli),
    drawing("Multinomial", op_multinomial),
    drawing(kTrainingDropout, op_training_dropout),
    {.type = "Dropout", .run = op_inference_dropout, .since = 7, .rewrite = choose_dropout},
};

}  // namespace

Operators random_operators() { return kRandomOperators; }

}  // namespace oldflame::onnx
