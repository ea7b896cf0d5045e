// Einsum, as a product of two factors at a time.
#include <algorithm>

#include "onnxruntime/arrays.hpp"
#include "onnxruntime/gemm.hpp"
#include "onnxruntime/operator.hpp"

namespace oldflame::onnx {
namespace {

constexpr std::string_view kEllipsis = "...";
// An ellipsis is spelt out with the last of these.
constexpr std::string_view kEllipsisLabels = "01234567";

struct Term {
  Value value;
  std::string labels;
};

bool has_label(std::string_view labels, char label) { return labels.find(label) != labels.npos; }

std::string spelt_out(std::string labels, size_t axes) {
  const size_t at = labels.find(kEllipsis);
  if (at == labels.npos) return labels;
  require(axes <= kEllipsisLabels.size(), "'{}' has more labels than its input has axes", labels);
  return labels.replace(at, kEllipsis.size(),
                        kEllipsisLabels.substr(kEllipsisLabels.size() - axes));
}

// A label that repeats takes a diagonal.
Term read_term(Value x, const std::string& written) {
  std::string labels = spelt_out(written, x.rank() + kEllipsis.size() - written.size());
  require(std::ssize(labels) == x.rank(), "'{}' does not fit the shape {}", written, x.shape);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const size_t first = labels.find(labels[axis]);
    if (std::cmp_equal(first, axis)) continue;
    require(x.shape[first] == x.shape[axis], "'{}' does not fit the shape {}", written, x.shape);
    x.strides[first] += x.strides[axis];
    x.shape.erase(x.shape.begin() + axis);
    x.strides.erase(x.strides.begin() + axis);
    labels.erase(axis, 1);
  }
  return {x, labels};
}

// Sums over the axes that `labels` lacks, and gives the others in its order, with 1 for any
// missing.
Value arranged(Call& c, Term term, const std::string& labels) {
  for (int axis = term.value.rank() - 1; axis >= 0; --axis) {
    if (has_label(labels, term.labels[axis])) continue;
    term.value = reduce(c, ops::Reduction::kSum, term.value, {axis}).at(axis, 0);
    term.labels.erase(axis, 1);
  }
  Ints order;
  for (const char label : labels) {
    if (!has_label(term.labels, label)) {
      term = {term.value.unsqueezed(-1), term.labels + label};
    }
    order.push_back(static_cast<int64_t>(term.labels.find(label)));
  }
  return term.value.permuted(order);
}

// `later` has the labels that are still needed afterwards.
Term contracted(Call& c, const Term& a, const Term& b, const std::string& later) {
  std::string batch, rows, depth, columns;
  for (const char label : a.labels) {
    const bool shared = has_label(b.labels, label), kept = has_label(later, label);
    if (shared || kept) (!shared ? rows : kept ? batch : depth) += label;
  }
  for (const char label : b.labels) {
    if (!has_label(a.labels, label) && has_label(later, label)) columns += label;
  }
  const Value x = arranged(c, a, batch + rows + depth), y = arranged(c, b, batch + depth + columns);
  const size_t n = batch.size();
  const Ints x_batch = part_of(x.shape, 0, n), y_batch = part_of(y.shape, 0, n);
  const Ints m = part_of(x.shape, n, n + rows.size());
  const Ints l = part_of(y.shape, n + depth.size(), y.rank());
  const Ints k =
      broadcast(part_of(x.shape, n + rows.size(), x.rank()), part_of(y.shape, n, n + depth.size()));
  const Value result =
      matmul(c, reshape(c, x.stretched(x_batch + m + k), x_batch + Ints{product(m), product(k)}),
             reshape(c, y.stretched(y_batch + k + l), y_batch + Ints{product(k), product(l)}));
  return {reshape(c, result, broadcast(x_batch, y_batch) + m + l), batch + rows + columns};
}

void op_einsum(Call& c) {
  std::string equation = c.node.text("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow) + ",";
  require(std::cmp_equal(std::ranges::count(left, ','), c.node.inputs.size()),
          "'{}' is not for {} inputs", equation, c.node.inputs.size());
  std::vector<Term> terms;
  size_t ellipsis_axes = 0;
  for (size_t first = 0; first < left.size(); first = left.find(',', first) + 1) {
    terms.push_back(
        read_term(c.in(terms.size()), left.substr(first, left.find(',', first) - first)));
    const auto in_ellipsis = [](char label) { return has_label(kEllipsisLabels, label); };
    ellipsis_axes =
        std::max<size_t>(ellipsis_axes, std::ranges::count_if(terms.back().labels, in_ellipsis));
  }
  std::string result(kEllipsis);
  for (char label = 'A'; label <= 'z'; ++label) {
    if (std::ranges::count(left, label) == 1) result += label;
  }
  result = spelt_out(arrow == equation.npos ? result : equation.substr(arrow + 2), ellipsis_axes);

  Term total = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string later = result;
    for (size_t j = i + 1; j < terms.size(); ++j) later += terms[j].labels;
    total = contracted(c, total, terms[i], later);
  }
  c.set(0, arranged(c, total, result));
}

constexpr Operator kEinsumOperators[] = {{"Einsum", op_einsum}};

}  // namespace

Operators einsum_operators() { return kEinsumOperators; }

}  // namespace oldflame::onnx
