#include "selftest/fuser/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

namespace oldflame::selftest {
namespace {

using ops::Extents;
using ops::fuser::Instruction;
using ops::fuser::Opcode;

// Only those that the checks use.
double plain_function(ops::Function function, double a, double b, double c) {
  using enum ops::Function;
  switch (function) {
    case kCopy: return a;
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kDiv: return a / b;
    case kAddScaled: return a + b * c;
    case kMulScaled: return a * b * c;
    case kSquare: return a * a;
    case kNeg: return -a;
    case kMax: return std::max(a, b);
    case kWhere: return a != 0 ? b : c;
    case kLess: return a < b ? 1 : 0;
    case kRemainder: return a - b * std::floor(a / b);
    case kRsqrt: return 1 / std::sqrt(a);
    case kExp: return std::exp(a);
    case kGelu: return a * std::erfc(-a / std::sqrt(2)) / 2;
    default: throw std::logic_error("the fuser's reference lacks a function");
  }
}

// For numbers of the type's normal range.
double as_held_by(DType type, double x) {
  if (type == DType::kBool) return x != 0 ? 1 : 0;
  if (!is_real(type)) return decode(type, encode(type, {x}))[0];
  if (x == 0 || !std::isfinite(x)) return x;
  const double step = std::ldexp(epsilon_of(type), std::ilogb(x));
  const double nearest = std::nearbyint(x / step) * step;
  return type == DType::kF16 && std::abs(nearest) > 65504 ? x * INFINITY : nearest;
}

class Interpreter {
 public:
  Interpreter(Lab& lab, const ops::FusedKernel& op, std::vector<Array>& memory)
      : lab_(lab), op_(op), memory_(memory) {}

  // A write comes after all reads, whatever the order of the instructions.
  void interpret(const ops::fuser::Section& section, const Extents& shape) {
    shape_ = shape;
    length_ = count(0, section.row_axes);
    rows_ = count(section.row_axes, ops::kMaxRank);
    values_.clear();
    for (const Instruction& each : section.instructions) {
      values_.push_back(writes(each.opcode) ? Values() : evaluate(each));
    }
    for (const Instruction& each : section.instructions) {
      if (writes(each.opcode)) write(each);
    }
  }

  bool met_bad_index = false;

 private:
  int64_t count(int first, int end) const {
    return std::reduce(&shape_[0] + first, &shape_[0] + end, int64_t{1}, std::multiplies());
  }
  Extents indices_of(int64_t element) const {
    Extents index;
    for (int axis = 0; axis < ops::kMaxRank; element /= std::max<int64_t>(shape_[axis++], 1)) {
      index[axis] = element % std::max<int64_t>(shape_[axis], 1);
    }
    return index;
  }
  double operand(const Instruction& user, size_t which, int64_t element) const {
    if (which >= user.operands.size()) return 0;
    const double value = values_[user.operands[which]][element];
    return is_real(user.type) || user.type == DType::kBool ? value : std::trunc(value);
  }

  // Null where the instruction touches nothing.
  double* element_of(const Instruction& user, int64_t element) {
    const Tensor& tensor = op_.tensors[user.slot];
    Extents index = indices_of(element);
    if (is_indexed(user.opcode) || user.opcode == Opcode::kLoadPart) {
      int64_t& own = index[user.axis];
      own = is_indexed(user.opcode) ? static_cast<int64_t>(values_[user.operands.back()][element])
                                    : own - op_.scalars[user.first].whole();
      if (own < 0 || own >= tensor.extent[user.axis]) {
        met_bad_index |= is_indexed(user.opcode);
        return nullptr;
      }
    }
    ops::DevicePtr address = tensor.data;
    for (int axis = 0; axis < ops::kMaxRank; ++axis) {
      if (tensor.extent[axis] > 1) address += index[axis] * tensor.stride[axis];
    }
    for (Array& array : memory_) {
      const uint64_t place = (address - array.tensor.data) / array.tensor.stride[0];
      if (place < array.values.size()) return &array.values[place];
    }
    throw std::logic_error("a tensor lies outside the check's memory");
  }

  // The mask that the eager kernel draws.
  Values kept(const Instruction& keep) {
    const Tensor numbers = lab_.random(DType::kF32, {length_ * rows_}).tensor;
    const Tensor mask = lab_.blank(DType::kBool, {length_ * rows_});
    run(lab_.context(),
        ops::Dropout{numbers, mask, numbers, op_.keys[keep.slot], keep.number.real()});
    return lab_.values_of(mask);
  }

  Values reduce(const Instruction& reduction) const {
    Values totals(length_ * rows_);
    for (int64_t first = 0; first < std::ssize(totals); first += length_) {
      double total = operand(reduction, 0, first);
      for (int64_t i = first + 1; i < first + length_; ++i) {
        const double term = operand(reduction, 0, i);
        total = reduction.opcode == Opcode::kSum   ? total + term
                : reduction.opcode == Opcode::kMax ? std::max(total, term)
                                                   : std::min(total, term);
      }
      std::fill_n(&totals[first], length_, total);
    }
    return totals;
  }

  double evaluate_at(const Instruction& own, int64_t i) {
    switch (own.opcode) {
      case Opcode::kConstant: return own.number.real();
      case Opcode::kScalar: return op_.scalars[own.slot].real();
      case Opcode::kIota: return static_cast<double>(indices_of(i)[own.axis]);
      case Opcode::kCast: return as_held_by(own.type, operand(own, 0, i));
      case Opcode::kApply:
        return plain_function(own.function, operand(own, 0, i), operand(own, 1, i),
                              operand(own, 2, i));
      default: {
        const double* const read = element_of(own, i);
        return read != nullptr ? *read : 0;
      }
    }
  }

  Values evaluate(const Instruction& own) {
    if (own.opcode == Opcode::kKeep) return kept(own);
    if (is_reduction(own.opcode)) return reduce(own);
    Values values(length_ * rows_);
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = evaluate_at(own, i);
    return values;
  }

  void write(const Instruction& own) {
    if (own.opcode == Opcode::kColumnSum) {
      for (int64_t column = 0; column < length_; ++column) {
        double sum = 0;
        for (int64_t row = 0; row < rows_; ++row) sum += operand(own, 0, column + row * length_);
        *element_of(own, column) = as_held_by(own.type, sum);
      }
      return;
    }
    // Backwards, so that the first element stays where a tensor repeats.
    for (int64_t i = length_ * rows_; i-- > 0;) {
      double* const to = element_of(own, i);
      if (to == nullptr) continue;
      const double before = own.opcode == Opcode::kScatterAdd ? *to : 0;
      *to = as_held_by(own.type, before + operand(own, 0, i));
    }
  }

  Lab& lab_;
  const ops::FusedKernel& op_;
  std::vector<Array>& memory_;
  Extents shape_ = {};
  int64_t length_ = 0, rows_ = 0;
  std::vector<Values> values_;
};

}  // namespace

void expect_fused(Lab& lab, ops::FusedKernel op, std::vector<Array> memory, double tolerance) {
  constexpr uint32_t kCode = 7;
  const Tensor report = lab.given(DType::kI32, {4}, {0, 0, 0, 0}).tensor;
  op.bad_index = {report.data, kCode};
  run(lab.context(), op);

  Interpreter interpreter(lab, op, memory);
  for (size_t i = 0; i < op.shapes.size(); ++i) {
    interpreter.interpret(op.program->sections[i], op.shapes[i]);
  }
  lab.expect(lab.values_of(report)[0], interpreter.met_bad_index ? kCode : 0, 0);
  for (const auto& [tensor, expected] : memory) {
    const Values actual = lab.values_of(tensor);
    const double step = tolerance > 0 && is_real(tensor.type) ? epsilon_of(tensor.type) : 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      lab.expect(actual[i], expected[i], tolerance + step * std::abs(expected[i]));
    }
  }
}

}  // namespace oldflame::selftest
