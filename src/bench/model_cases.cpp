// Cases of a model's layers and whole steps.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "bench/cases.hpp"
#include "selftest/checks.hpp"

namespace oldflame::bench {
namespace {

using selftest::LayerShape;
using Steps = std::vector<ops::Step>;

// Makes layers that share the memory of their results, as a host's allocator would have them.
class Layers {
 public:
  Layers(Store& store, const LayerShape& shape)
      : store_(store), shape_(shape), inputs_(store.lab(), shape) {}

  Tensor input() { return store_.random(DType::kF32, {shape_.width(), shape_.tokens}); }

  // Layers of one `copy` also share their weights and cache.
  Steps make(int64_t copy, const Tensor& x) {
    size_t next_result = 0;
    size_t next_operand = 0;
    std::vector<Tensor>& operands = operands_[copy];
    return make_layer(store_.context(), shape_, inputs_, x,
                      [&](DType type, Shape shape, double magnitude) {
                        if (magnitude == 0) {
                          if (next_result == results_.size())
                            results_.push_back(store_.result(shape));
                          return results_[next_result++];
                        }
                        if (next_operand == operands.size()) {
                          operands.push_back(store_.random(type, shape, magnitude));
                        }
                        return operands[next_operand++];
                      });
  }

 private:
  Store& store_;
  LayerShape shape_;
  selftest::LayerInputs inputs_;
  std::vector<Tensor> results_;
  std::map<int64_t, std::vector<Tensor>> operands_;
};

Workload build_output(Store& store, const Model& model, const Tensor& x, int64_t copies) {
  const int64_t width = model.layer.width();
  const ops::Norm norm = {store.result({width}), x, 1e-5F, false,
                          store.random(DType::kF32, {width})};
  const Tensor logits = store.result({model.vocabulary});
  const int64_t keys = model.layer.keys;
  const ops::Copy cast = {store.random(DType::kF16, {keys}), store.random(DType::kF32, {keys})};
  Workload workload;
  for (const Tensor& weights : store.copies(copies, kOutputType, {width, model.vocabulary})) {
    if (!workload.watched) workload.watched = weights;
    workload.turns.push_back({cast, norm, ops::QGemm{logits, weights, norm.out}});
  }
  return workload;
}

Workload build_step(Store& store, const Room& room, const Model& model, const Facts& layer) {
  const auto affordable =
      static_cast<int64_t>(room.multiply_adds / static_cast<double>(layer.multiply_adds));
  const int64_t count = std::clamp<int64_t>(affordable, 1, model.layers);
  const int64_t distinct = std::clamp<int64_t>(room.memory_bytes / layer.least_bytes, 1, count);

  Layers layers(store, model.layer);
  Steps steps;
  Tensor x = layers.input();
  for (int64_t i = 0; i < count; ++i) {
    const Steps more = layers.make(i % distinct, x);
    steps.insert(steps.end(), more.begin(), more.end());
    x = selftest::output_of(steps.back());
  }
  const Steps output =
      build_output(store, model, x.slice(1, model.layer.tokens - 1, 1), 1).turns.front();
  steps.insert(steps.begin(), output.front());
  steps.insert(steps.end(), output.begin() + 1, output.end());

  Workload workload = {.turns = {steps},
                       .share = static_cast<double>(count) / static_cast<double>(model.layers)};
  if (count < model.layers) {
    workload.note = fmt::format("To save time, {} of {} layers ran and the time was scaled up.",
                                count, model.layers);
  }
  if (distinct < count) {
    workload.note += fmt::format("{}To fit the card's memory, the weights of {} layers took turns.",
                                 workload.note.empty() ? "" : " ", distinct);
  }
  return workload;
}

// The fused launches are held to the plain operators, and those to the CPU.
std::vector<selftest::Check> checks_of(const LayerShape& shape) {
  std::vector<selftest::Check> checks =
      matmul_case("", shape.weights, shape.width(), shape.width(), shape.tokens).checks;
  checks.push_back(
      attention_case("", {shape.cache, shape.heads, shape.key_heads, shape.keys, shape.tokens})
          .checks.front());
  std::vector<selftest::Check> pointwise;
  selftest::add_unary_binary_checks(pointwise);
  selftest::add_rms_norm_checks(pointwise);
  selftest::add_rope_checks(pointwise);
  std::ranges::copy_if(pointwise, std::back_inserter(checks), [](const selftest::Check& check) {
    return check.scope != selftest::Scope::kFull;
  });
  checks.push_back(selftest::layer_check({shape.weights, 2, 2, shape.head_size, 256,
                                          std::min<int64_t>(shape.tokens, 72),
                                          std::min<int64_t>(shape.keys, 256)}));
  return checks;
}

}  // namespace

Case layer_case(std::string name, const LayerShape& shape) {
  const int64_t width = shape.width();
  const int64_t key_width = shape.key_heads * shape.head_size;
  const int64_t rows = 2 * width + 2 * key_width + 3 * shape.hidden;
  const int64_t wider_rows = key_width + shape.hidden;
  const int64_t weight_bytes =
      plain_bytes(Tensor::contiguous(0, shape.weights, {width, rows - wider_rows})) +
      plain_bytes(Tensor::contiguous(0, shape.wider.value_or(shape.weights), {width, wider_rows}));
  const int64_t cache_bytes =
      plain_bytes(Tensor::contiguous(0, shape.cache, {key_width, 2 * shape.keys}));
  const int64_t scores = shape.tokens * shape.keys - shape.tokens * (shape.tokens - 1) / 2;
  const auto build = [=](Store& store, const Room& room) {
    Layers layers(store, shape);
    const Tensor x = layers.input();
    Workload workload;
    for (int64_t copy = 0; copy < copies_for(room, weight_bytes); ++copy) {
      workload.turns.push_back(layers.make(copy, x));
    }
    return workload;
  };
  return {{.name = std::move(name),
           .type = shape.weights,
           .shape = {{"heads", shape.heads},
                     {"key_heads", shape.key_heads},
                     {"head_size", shape.head_size},
                     {"hidden", shape.hidden},
                     {"keys", shape.keys},
                     {"tokens", shape.tokens}},
           .multiply_adds = width * (rows * shape.tokens + 2 * scores),
           .least_bytes = weight_bytes + cache_bytes + 8 * width * (1 + shape.tokens)},
          checks_of(shape),
          build};
}

Case decode_layer_case(std::string name, const LayerShape& shape) {
  constexpr size_t kNormAndProjections = 4;
  Case layer = layer_case(std::move(name), shape);
  layer.build = [build = layer.build](Store& store, const Room& room) {
    Workload workload = build(store, room);
    workload.lead_in = 1;
    workload.lead_out = kNormAndProjections;
    for (Steps& steps : workload.turns) {
      Steps next(steps.begin(), steps.begin() + kNormAndProjections);
      auto previous = std::get<ops::QGemm>(steps.back());
      Tensor& input = std::get<ops::Norm>(next.front()).in;
      std::swap(input, previous.out);
      previous.in = store.random(DType::kF32, {previous.in.extent[0]});
      previous.addend.reset();
      steps.insert(steps.begin(), previous);
      steps.insert(steps.end(), next.begin(), next.end());
    }
    return workload;
  };
  const DType wider = shape.wider.value_or(shape.weights);
  layer.checks.push_back(selftest::late_norm_check(wider, {shape.weights, shape.weights, wider}));
  return layer;
}

Case output_case(std::string name, const Model& model) {
  const int64_t width = model.layer.width();
  Case output = matmul_case(std::move(name), kOutputType, width, model.vocabulary, 1);
  output.facts.least_bytes += 4 * width;
  output.checks.push_back(selftest::layer_check({kOutputType, 2, 2, kHeadSize, 256, 1, 20}));
  selftest::add_cast_checks(output.checks);
  output.build = [model, bytes = output.facts.watched_bytes](Store& store, const Room& room) {
    return build_output(store, model, store.random(DType::kF32, {model.layer.width()}),
                        copies_for(room, bytes));
  };
  return output;
}

Case step_case(std::string name, const Model& model) {
  Case step = layer_case(std::move(name), model.layer);
  step.build = [model, layer = step.facts](Store& store, const Room& room) {
    return build_step(store, room, model, layer);
  };
  const Case output = output_case("", model);
  step.checks.insert(step.checks.end(), output.checks.begin(), output.checks.end());
  Facts& facts = step.facts;
  facts.shape.emplace_back("layers", model.layers);
  facts.shape.emplace_back("vocabulary", model.vocabulary);
  facts.multiply_adds = model.layers * facts.multiply_adds + output.facts.multiply_adds;
  facts.least_bytes = model.layers * facts.least_bytes + output.facts.least_bytes;
  facts.tokens = model.layer.tokens;
  return step;
}

}  // namespace oldflame::bench
