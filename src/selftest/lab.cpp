#include "selftest/lab.hpp"

#include <fmt/format.h>

#include <cmath>

#include "ops/qgemm/packing.hpp"

namespace oldflame::selftest {

Array Lab::random(DType type, Shape shape, double scale) {
  const Tensor tensor = blank(type, shape);
  return upload(tensor, random_bytes(type, tensor.elements(), scale, random_));
}

Array Lab::given(DType type, Shape shape, const Values& values) {
  return upload(blank(type, shape), encode(type, values));
}

Tensor Lab::blank(DType type, Shape shape) {
  Tensor tensor = Tensor::contiguous(0, type, shape);
  const size_t bytes =
      ops::is_packable(tensor) ? ops::packed_bytes(tensor) : tensor.rows() * tensor.row_bytes();
  tensor.data = buffers_.emplace_back(context_.stream(), bytes, runtime::Reuse::kNever).address();
  context_.stream().fill(tensor.data, 0xFF, bytes);
  return tensor;
}

Array Lab::upload(Tensor tensor, const Bytes& bytes) {
  context_.stream().upload(tensor.data, bytes.data(), bytes.size());
  context_.stream().synchronize();
  return {tensor, decode(tensor.type, bytes)};
}

Bytes Lab::bytes_of(const Tensor& contiguous) {
  Bytes bytes(contiguous.rows() * contiguous.row_bytes());
  context_.stream().download(bytes.data(), contiguous.data, bytes.size());
  context_.stream().synchronize();
  return bytes;
}

Values Lab::values_of(const Tensor& contiguous) {
  return decode(contiguous.type, bytes_of(contiguous));
}

void Lab::expect(double actual, double expected, double tolerance) {
  double error = actual == expected ? 0 : std::abs(actual - expected) / tolerance;
  if (std::isnan(error)) error = INFINITY;
  if (error > worst_error_) {
    worst_error_ = error;
    worst_case_ = fmt::format("value {} is {:.8g}, but should be within {:.3g} of {:.8g}",
                              comparisons_, actual, tolerance, expected);
  }
  ++comparisons_;
}

void Lab::expect_equal(const Values& actual, const Values& expected) {
  for (size_t i = 0; i < expected.size(); ++i) expect(actual.at(i), expected[i], 0);
}

Result run_check(ops::Context& context, const Check& check) {
  Result result{.name = check.name};
  const int64_t launches_before = context.launches();
  try {
    Lab lab(context, std::hash<std::string>()(check.name));
    check.run(lab);
    result.error = lab.worst_error();
    if (result.error > 1) result.problem = lab.worst_case();
    if (lab.comparisons() == 0) result.problem = "nothing was compared";
  } catch (const runtime::OutOfMemory&) {
    throw;  // says nothing about the kernels
  } catch (const std::exception& error) {
    result.problem = error.what();
  }
  result.launches = context.launches() - launches_before;
  if (result.problem.empty() && result.launches == 0) result.problem = "no kernel ran";
  result.passed = result.problem.empty();
  return result;
}

}  // namespace oldflame::selftest
