// The cases of recurrent layers, whose states are watched.
#include "bench/cases.hpp"

namespace oldflame::bench {
namespace {

// Each turn has a state of its own. make(state) gives its step.
template <typename Make>
Workload over_states(Store& store, const Room& room, Shape shape, const Make& make) {
  const int64_t bytes = plain_bytes(Tensor::contiguous(0, DType::kF32, shape));
  const std::vector<Tensor> states = store.copies(copies_for(room, bytes), DType::kF32, shape);
  Workload workload = {.watched = states.front()};
  for (const Tensor& state : states) workload.turns.push_back({make(state)});
  return workload;
}

}  // namespace

Case ssm_scan_case(std::string name, const selftest::ScanCase& shape) {
  const auto build = [=](Store& store, const Room& room) {
    const auto [size, head_size, heads, groups, tokens, rate_by_channel] = shape;
    const auto random = [&](Shape extents) { return store.random(DType::kF32, extents); };
    const Shape rates = {rate_by_channel ? size : 1, heads};
    ops::SsmScan op = {.out = store.result({head_size, heads, tokens}),
                       .states_out = store.result({size, head_size, heads}),
                       .x = random({head_size, heads, tokens}),
                       .step = random({heads, tokens}),
                       .rates = store.random(DType::kF32, rates, 1e-3),
                       .b = random({size, groups, tokens}),
                       .c = random({size, groups, tokens}),
                       .slots = store.lab().given(DType::kI32, {1}, {0}).tensor};
    return over_states(store, room, {size, head_size, heads}, [&](const Tensor& state) {
      op.states = state;
      return op;
    });
  };
  const int64_t rows = shape.head_size * shape.heads;
  const int64_t state = shape.size * rows;
  const int64_t rates = shape.heads * (shape.rate_by_channel ? shape.size : 1);
  const int64_t token = 2 * rows + shape.heads + 2 * shape.size * shape.groups;
  return {{.name = std::move(name),
           .type = DType::kF32,
           .shape = {{"channels", shape.size}, {"rows", rows}, {"tokens", shape.tokens}},
           .multiply_adds = 2 * state * shape.tokens,
           .watched_bytes = 4 * state,
           .least_bytes = 4 * (2 * state + rates + token * shape.tokens)},
          {selftest::ssm_scan_check({shape.size, 3, 4, 2, 9, shape.rate_by_channel})},
          build};
}

Case rwkv_case(std::string name, selftest::WkvRule rule, int64_t heads, int64_t tokens) {
  constexpr int64_t kSize = 64;
  const bool is_7 = rule == selftest::WkvRule::kRwkv7;
  const auto build = [=](Store& store, const Room& room) {
    // Small numbers keep the state finite.
    const auto vectors = [&] { return store.random(DType::kF32, {kSize, heads, tokens}, 0.1); };
    const int key_axis = is_7 ? 0 : 1;
    ops::Wkv op = {store.result({kSize, heads, tokens}),
                   store.result({kSize, kSize, heads}).transposed(0, key_axis),
                   vectors(),
                   vectors(),
                   vectors(),
                   vectors()};
    if (is_7) {
      op.recall = vectors();
      op.rewrite = vectors();
    } else {
      op.bonus = store.random(DType::kF32, {kSize, heads});
    }
    return over_states(store, room, {kSize, kSize, heads}, [&](const Tensor& state) {
      op.state = state.transposed(0, key_axis);
      return op;
    });
  };
  const int64_t state = kSize * kSize * heads;
  return {{.name = std::move(name),
           .type = DType::kF32,
           .shape = {{"size", kSize}, {"heads", heads}, {"tokens", tokens}},
           .multiply_adds = (is_7 ? 4 : 3) * state * tokens,
           .watched_bytes = 4 * state,
           .least_bytes = 4 * (2 * state + (is_7 ? 7 : 5) * kSize * heads * tokens)},
          {selftest::wkv_check(rule, kSize, 9)},
          build};
}

Case rnn_case(std::string name, const selftest::RnnCase& shape, bool backward) {
  constexpr int64_t kWays = 2;
  const int64_t size = shape.size, steps = shape.steps, sequences = shape.sequences;
  const int64_t rows = gates_of(shape.rule) * size;
  const int64_t saved = saved_values_of(shape.rule) * size;
  const auto build = [=](Store& store, const Room& /*room*/) -> Workload {
    const auto random = [&](int64_t width) {
      return store.random(DType::kF32, {width, sequences, steps, kWays}, 0.5);
    };
    const auto result = [&](int64_t width) {
      return store.result({width, sequences, steps, kWays});
    };
    const auto state = [&] { return store.result({size, sequences, kWays}); };
    const ops::RnnLayer layer = {
        shape.rule, store.random(DType::kF32, {size, rows, kWays}, 1 / static_cast<double>(size))};
    const auto memory = shape.rule == ops::RnnRule::kLstm ? std::optional(state()) : std::nullopt;
    if (!backward) {
      const ops::RnnSequence op = {
          .out = result(size), .last = {state(), memory}, .layer = layer, .gates = random(rows)};
      return {{{ops::Opaque::of(op, *op.out)}}};
    }
    const ops::RnnSequenceBackward op = {.gates_gradient = result(rows),
                                         .first_gradient = {state(), memory},
                                         .layer = layer,
                                         .saved = random(saved),
                                         .out_gradient = random(size)};
    return {{{ops::Opaque::of(op, op.gates_gradient)}}};
  };
  const int64_t each_step = rows + size + (backward ? saved : 0);
  return {{.name = std::move(name),
           .type = DType::kF32,
           .shape = {{"size", size}, {"steps", steps}, {"sequences", sequences}},
           .multiply_adds = kWays * rows * size * steps * sequences,
           .least_bytes = 4 * kWays * (rows * size + each_step * steps * sequences)},
          {selftest::rnn_sequence_check({shape.rule, size, 3, 2})},
          build};
}

}  // namespace oldflame::bench
