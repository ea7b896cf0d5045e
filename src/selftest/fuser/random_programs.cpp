// Random programs. Their values stay small whole numbers, so every result is exact.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "selftest/fuser/fuser_checks.hpp"
#include "selftest/fuser/reference.hpp"

namespace oldflame::selftest {
namespace {

class RandomProgram {
 public:
  RandomProgram(Lab& lab, unsigned seed) : lab_(lab), random_(seed) {}

  void check() {
    for (int sections = chance(4) ? 2 : 1; sections > 0; --sections) add_section();
    op_.program = &ops::fuser::program_of(text_);
    expect_fused(lab_, op_, memory_);
    if (lab_.worst_error() > 1) {
      throw std::runtime_error(
          fmt::format("{}, with the shapes {}, of\n{}", lab_.worst_case(), op_.shapes, text_));
    }
  }

 private:
  int below(int64_t limit) { return static_cast<int>(random_() % limit); }
  bool chance(int one_in) { return below(one_in) == 0; }
  template <typename T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  DType any_type() {
    using enum DType;
    return chance(3) ? DType{below(static_cast<int>(kU32) + 1)} : usual_type_;
  }
  std::string_view arithmetic() {
    return chance(4) ? among<std::string_view>({"F64", "I64"}) : "F32";
  }
  // One of the last few.
  std::string operand() { return fmt::format("v{}", values_ - 1 - below(std::min(values_, 4))); }

  template <typename... Words>
  std::string define(const Words&... words) {
    text_ += fmt::format("v{} = ", values_);
    emit(words...);
    return fmt::format("v{}", values_++);
  }
  template <typename... Words>
  void emit(const Words&... words) {
    ((text_ += fmt::format("{} ", words)), ...);
    text_ += '\n';
  }
  // From 0 to below `limit`.
  std::string wrapped(const std::string& value, int64_t limit) {
    emit("limit = constant I64", limit);
    return define("Remainder I64", value, "limit");
  }
  template <typename... Words>
  std::string define_small(const Words&... words) {
    emit("large =", words...);
    return wrapped("large", 11);
  }

  // Usually dense; otherwise with its axes in any order, gaps, an offset or a reversed axis.
  size_t add_tensor(DType type, const ops::Extents& extents) {
    const bool is_odd = chance(odd_layouts_);
    std::array<int, ops::kMaxRank> order = usual_order_;
    if (is_odd && chance(2)) std::swap(order[below(rank_)], order[0]);
    const int64_t size = kernels::block_size(type).bytes, offset = is_odd ? among({0, 1, 8}) : 0;
    Tensor view = {.type = type, .extent = extents};
    int64_t span = is_odd && chance(4) ? 2 : 1;
    for (const int axis : order) {
      view.stride[axis] = span * size;
      span *=
          std::max<int64_t>(extents[axis], 1) + (is_odd && axis < rank_ ? among({0, 0, 1, 8}) : 0);
    }
    Values values(offset + span);
    for (double& value : values) value = below(7);
    view.data = memory_.emplace_back(lab_.given(type, {offset + span}, values)).tensor.data;
    view.data += offset * size;
    if (const int axis = below(rank_); is_odd && chance(3) && extents[axis] > 0) {
      view.data += (extents[axis] - 1) * view.stride[axis];
      view.stride[axis] *= -1;
    }
    op_.tensors.push_back(view);
    return op_.tensors.size() - 1;
  }

  ops::Extents broadcasting() {
    ops::Extents extents = shape_;
    for (int64_t& extent : extents) extent = chance(4) ? 1 : extent;
    return extents;
  }
  ops::Extents only_axes(int first, int end) const {
    ops::Extents extents = Tensor().extent;
    std::copy(shape_.begin() + first, shape_.begin() + end, extents.begin() + first);
    return extents;
  }
  // Of a value, and now and then one too many.
  std::string index_below(int64_t extent) {
    return wrapped(operand(), extent + (chance(6) ? 1 : 0));
  }

  void choose_shape() {
    rank_ = 1 + below(4);
    row_axes_ = chance(3) ? 0 : 1 + below(std::min(rank_, 2));
    shape_ = Tensor().extent;
    int64_t room = 20000;
    const int first = chance(3) ? below(rank_) : 0;
    for (int i = 0; i < rank_; ++i) {
      const int64_t extent = i == 0 ? among({1, 5, 8, 24, 37, 64, 130, 520, 1031, 3072, 8200, 9001})
                                    : among({1, 2, 3, 4, 8, 17});
      shape_[(first + i) % rank_] = std::min(extent, room);
      room /= std::min(extent, room);
    }
    std::iota(usual_order_.begin(), usual_order_.end(), 0);
    if (chance(4)) std::swap(usual_order_[0], usual_order_[below(rank_)]);
    usual_type_ = among({DType::kF32, DType::kF32, DType::kF16, DType::kBF16});
    odd_layouts_ = among({2, 8, 1000});
    op_.shapes.push_back(shape_);
  }

  void add_source() {
    const DType type = any_type();
    const int axis = below(rank_);
    ops::Extents extents = broadcasting();
    const int kind = below(8);
    if (kind == 0) {
      define_small("iota", arithmetic(), axis);
    } else if (kind == 1) {
      define("keep Bool", op_.keys.size(), 0.4);
      op_.keys.push_back({random_() * 0x100000001, random_()});
      if (chance(3)) op_.keys.back().stream_base = lab_.given(DType::kI64, {1}, {9}).tensor.data;
    } else if (kind == 2) {
      define("scalar", arithmetic(), op_.scalars.size());
      op_.scalars.emplace_back(below(5));
    } else if (kind == 3) {
      const int64_t step = among({1, 8});
      extents[axis] = below(shape_[axis] / step + 1) * step;
      define("load_part", ops::name_of(type), add_tensor(type, extents), axis, op_.scalars.size());
      op_.scalars.emplace_back((below(shape_[axis] / step + 1) - 1) * step);
    } else if (kind == 4) {
      extents[axis] = 1 + below(6);
      const std::string index = index_below(extents[axis]);
      define("gather", ops::name_of(type), add_tensor(type, extents), axis, index);
      emit("used = Max F32 used", fmt::format("v{}", values_ - 1));
    } else {
      define("load", ops::name_of(type), add_tensor(type, extents));
    }
  }

  void add_arithmetic() {
    const std::string_view type = arithmetic();
    const std::string a = operand(), b = operand(), c = operand();
    const int kind = below(row_axes_ > 0 && reduces_ ? 7 : 4);
    if (kind == 0) {
      define("cast", ops::name_of(any_type()), a);
    } else if (kind == 1) {
      define(among<std::string_view>({"Max", "Less", "Where"}), type, a, b, c);
    } else if (kind < 4) {
      define_small(among<std::string_view>({"Add", "Sub", "AddScaled"}), type, a, b, c);
    } else {
      last_row_value_ =
          define_small(among<std::string_view>({"sum", "sum", "max", "min"}), type, a);
    }
  }

  void add_sink() {
    const DType type = any_type();
    const std::string value = operand();
    const int kind = below(6), axis = below(rank_);
    ops::Extents extents = shape_;
    if (kind == 0) {
      const DType sum = among({DType::kF32, DType::kF32, DType::kBF16, DType::kF64});
      emit("column_sum", ops::name_of(sum), add_tensor(sum, only_axes(0, row_axes_)), value);
    } else if (kind == 1 && !last_row_value_.empty()) {
      emit("store", ops::name_of(type), add_tensor(type, only_axes(row_axes_, rank_)),
           last_row_value_);
    } else if (kind == 2) {
      extents[axis] = 1 + below(6);
      const std::string index = index_below(extents[axis]);
      emit("scatter_add F32", add_tensor(DType::kF32, extents), axis, value, index);
    } else if (kind == 3) {
      // No two elements meet, and the last may fall outside.
      extents[axis] += below(2);
      emit("place = iota I64", axis, "\none = constant I64 1\nplace = Add I64 place one");
      emit("scatter", ops::name_of(type), add_tensor(type, extents), axis, value, "place");
    } else {
      emit("store", ops::name_of(type), add_tensor(type, extents), value);
    }
  }

  void add_section() {
    choose_shape();
    emit("section", row_axes_);
    values_ = 0;
    last_row_value_.clear();
    reduces_ = !chance(4);
    const size_t first = add_tensor(usual_type_, shape_);
    define("load", ops::name_of(usual_type_), first);
    emit("used = Copy F32 v0");  // a gather whose value is not used checks nothing
    for (int steps = 2 + below(9); steps > 0; --steps) chance(3) ? add_source() : add_arithmetic();
    const std::string result = define("Add F32", operand(), "used");
    emit("store F32", add_tensor(DType::kF32, shape_), result);
    if (chance(3)) {
      op_.tensors.push_back(op_.tensors[first]);
      emit("store", ops::name_of(usual_type_), op_.tensors.size() - 1, result);
    }
    for (int sinks = 1 + below(3); sinks > 0; --sinks) add_sink();
  }

  Lab& lab_;
  std::mt19937 random_;
  std::string text_;
  ops::FusedKernel op_;
  std::vector<Array> memory_;

  // Of the present section:
  ops::Extents shape_ = {};
  int rank_ = 0, row_axes_ = 0, values_ = 0;
  bool reduces_ = false;
  std::string last_row_value_;
  DType usual_type_ = DType::kF32;
  std::array<int, ops::kMaxRank> usual_order_ = {};
  int odd_layouts_ = 0;  // one tensor in so many
};

}  // namespace

Check random_program_check(unsigned seed) {
  return {fmt::format("generated program {}", seed), Scope::kFull,
          [=](Lab& lab) { RandomProgram(lab, seed).check(); }};
}

}  // namespace oldflame::selftest
