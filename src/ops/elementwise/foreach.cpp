#include "ops/elementwise/foreach.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "ops/core/launching.hpp"

namespace oldflame::ops {
namespace {

using kernels::kMaxListEntries;
using kernels::ListEntry;

// The lists whose tensors an entry holds, in the kernel's order; null where absent.
using ListColumns = std::array<const Tensors*, kernels::kMaxListTensors>;

Refusal refuse_list(const Tensors& list, const Tensors& model, DType type) {
  if (list.size() != model.size()) return "the lists must have equally many tensors";
  for (size_t i = 0; i < list.size(); ++i) {
    const Tensor& tensor = list[i];
    if (auto no = refuse_unless_float("tensor", tensor)) return no;
    if (tensor.type != type) return refuse("tensor", tensor, "have the type of the others");
    if (!tensor.is_contiguous() || tensor.elements() != model[i].elements()) {
      return refuse("tensor", tensor, "be contiguous and as long as " + describe(model[i]));
    }
    if (auto no = refuse_if_too_many(tensor.elements())) return no;
  }
  return {};
}

Refusal refuse_unless_one_float(std::string_view role, const Tensor& tensor) {
  if (tensor.type == DType::kF32 && tensor.elements() == 1) return {};
  return refuse(role, tensor, "be a single F32");
}

// Fills `list` with as many entries at a time as it holds and `max_blocks` allows, and calls
// launch(grid, entries) for each filling. extra_of(i) is the `extra` of entry i.
template <typename Extra, typename Launch>
void in_list_batches(kernels::List& list, const ListColumns& columns, int64_t max_blocks,
                     const Extra& extra_of, const Launch& launch) {
  const Tensors& model = *columns[0];
  const auto streams = static_cast<double>(columns.size() - std::ranges::count(columns, nullptr));
  for (size_t next = 0; next < model.size();) {
    int used = 0;
    int64_t blocks = 0;
    for (; used < kMaxListEntries && next < model.size(); ++used, ++next) {
      const int64_t count = model[next].elements();
      const int64_t end = blocks + divide_up(count, kernels::kListChunk);
      if (used > 0 && end > max_blocks) break;
      blocks = end;
      ListEntry& entry = list.entries[used];
      entry = {{}, extra_of(next), static_cast<uint32_t>(count), static_cast<uint32_t>(end)};
      for (size_t k = 0; k < columns.size(); ++k) {
        if (columns[k] != nullptr) entry.tensors[k] = (*columns[k])[next].data;
      }
    }
    std::fill(list.entries + used, list.entries + kMaxListEntries,
              ListEntry{{}, 0, 0, std::numeric_limits<uint32_t>::max()});
    const double elements = static_cast<double>(blocks) * kernels::kListChunk;
    launch(Grid{blocks, kernels::kElementThreads, elements * 30 * streams, elements * 8 * streams},
           used);
  }
}

DType input_type_of(const ForeachMap& op) {
  for (const ForeachMap::Argument& argument : op.in) {
    const auto* const list = std::get_if<Tensors>(&argument);
    if (list != nullptr && !list->empty()) return list->front().type;
  }
  return DType::kF32;
}

ListColumns lists_of(const OptimiserStep& op) {
  ListColumns columns = {&op.weights, &op.gradients, &op.momenta, &op.squares, &op.largest_squares};
  for (size_t k = 2; k < columns.size(); ++k) {
    if (columns[k]->empty()) columns[k] = nullptr;
  }
  return columns;
}

}  // namespace

Refusal refusal(const ForeachMap& op) {
  if (!has_foreach_kernel(op.function)) return "the function does not run on lists";
  if (op.out.empty()) return {};
  if (auto no = refuse_list(op.out, op.out, op.out[0].type)) return no;
  int lists_of_numbers = 0;
  for (int k = 0; k < kernels::kMaxTensorArguments; ++k) {
    if (const auto* const list = std::get_if<Tensors>(&op.in[k])) {
      if (k >= kernels::kMaxVectorArguments) return "the fourth argument cannot be tensors";
      if (auto no = refuse_list(*list, op.out, input_type_of(op))) return no;
    } else if (const auto* const numbers = std::get_if<std::vector<float>>(&op.in[k])) {
      if (numbers->size() != op.out.size()) return "there must be a number for each tensor";
      if (++lists_of_numbers > 1) return "only one argument can be a list of numbers";
    } else if (const auto* const shared = std::get_if<Tensor>(&op.in[k])) {
      if (k != 1) return "only the second argument can be a single tensor";
      if (auto no = refuse_unless_one_float("shared argument", *shared)) return no;
    }
  }
  return op.non_finite ? refuse_unless_one_float("flag", *op.non_finite) : Refusal();
}

void run(Context& context, const ForeachMap& op) {
  require("foreach", refusal(op));
  if (op.out.empty()) return;
  kernels::ForeachMapParams p = {};
  p.function = op.function;
  p.out_type = op.out[0].type;
  p.own_argument = -1;
  p.non_finite = op.non_finite ? op.non_finite->data : 0;
  p.list.type = input_type_of(op);
  ListColumns columns = {&op.out};
  const std::vector<float>* own = nullptr;
  for (int k = 0; k < kernels::kMaxTensorArguments; ++k) {
    columns[k + 1] = std::get_if<Tensors>(&op.in[k]);
    if (const auto* const number = std::get_if<float>(&op.in[k])) p.numbers[k] = *number;
    if (const auto* const shared = std::get_if<Tensor>(&op.in[k])) p.shared_b = shared->data;
    if (const auto* const numbers = std::get_if<std::vector<float>>(&op.in[k])) {
      own = numbers;
      p.own_argument = k;
    }
  }
  in_list_batches(
      p.list, columns, kernels::kMaxIndex,
      [&](size_t i) { return own != nullptr ? std::bit_cast<uint32_t>((*own)[i]) : 0; },
      [&](const Grid& grid, int) { context.launch({"foreach", "foreach_map"}, grid, p); });
}

Refusal refusal(const ForeachNorm& op) {
  if (auto no = refuse_unless_float("output", op.out)) return no;
  if (!op.out.is_contiguous() || op.out.elements() != std::ssize(op.in)) {
    return refuse("output", op.out, "be contiguous, with an element for each tensor");
  }
  return op.in.empty() ? Refusal() : refuse_list(op.in, op.in, op.in[0].type);
}

void run(Context& context, const ForeachNorm& op) {
  require("foreach norm", refusal(op));
  if (op.in.empty()) return;
  const auto room = static_cast<int64_t>(context.scratch_bytes() / sizeof(float));
  for (const Tensor& tensor : op.in) {
    if (tensor.elements() > room * kernels::kListChunk) {
      require("foreach norm", refuse("tensor", tensor, "be shorter for so little scratch memory"));
    }
  }
  kernels::ForeachNormParams p = {op.norm, op.out.type, context.scratch(), {op.in[0].type, {}}};
  in_list_batches(
      p.list, {&op.in}, room,
      [&](size_t i) { return op.out.data + i * kernels::block_size(op.out.type).bytes; },
      [&](const Grid& grid, int entries) {
        context.launch({"foreach", "foreach_norm_partials"}, grid, p);
        const auto parts = static_cast<double>(grid.blocks);
        context.launch({"foreach", "foreach_norm_totals"},
                       {entries, grid.threads, 10 * parts, 4 * parts}, p);
      });
}

Refusal refusal(const OptimiserStep& op) {
  if (op.weights.empty()) return {};
  for (const Tensors* const list : lists_of(op)) {
    if (list == nullptr) continue;
    if (auto no = refuse_list(*list, op.weights, op.weights[0].type)) return no;
  }
  if (op.settings.method == Optimiser::kSgd) {
    return op.squares.empty() && op.largest_squares.empty() ? Refusal() : "SGD keeps no squares";
  }
  if (op.momenta.empty() || op.squares.empty() || op.steps.size() != op.weights.size()) {
    return "Adam needs a momentum, a mean square and a count of steps for each tensor";
  }
  for (const Tensor& step : op.steps) {
    if (auto no = refuse_unless_one_float("count of steps", step)) return no;
  }
  return {};
}

void run(Context& context, const OptimiserStep& op) {
  require("optimiser step", refusal(op));
  if (op.weights.empty()) return;
  const OptimiserSettings& given = op.settings;
  const bool adam = given.method != Optimiser::kSgd;
  const auto single = [](double value) { return static_cast<float>(value); };
  kernels::OptimiserParams p = {
      .method = given.method,
      .rate = single(given.rate),
      .weight_decay = single(given.weight_decay),
      .epsilon = single(given.epsilon),
      .momentum = single(given.momentum),
      .gradient_share = single(1 - (adam ? given.momentum : given.dampening)),
      .second_beta = single(given.second_beta),
      .square_share = single(1 - given.second_beta),
      .log_momentum = single(std::log(given.momentum)),
      .log_second_beta = single(std::log(given.second_beta)),
      .nesterov = given.nesterov,
      .first_step = given.first_step && !adam,
      .maximise = given.maximise,
      .rate_on_card = given.rate_on_card,
      .gradient_scale = given.gradient_scale,
      .skip = given.skip,
      .list = {op.weights[0].type, {}}};
  in_list_batches(
      p.list, lists_of(op), kernels::kMaxIndex,
      [&](size_t i) { return adam ? op.steps[i].data : 0; },
      [&](const Grid& grid, int) {
        context.launch({"fused_adam_sgd", "fused_adam_sgd"}, grid, p);
      });
}

}  // namespace oldflame::ops
