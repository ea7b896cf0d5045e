// Random numbers, against a generator on the host that is itself held to the published answers.
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>

#include "ops/random/random.hpp"
#include "selftest/checks.hpp"

namespace oldflame::selftest {
namespace {

using ops::Distribution;
using PhiloxWords = std::array<uint32_t, 4>;

constexpr ops::RandomKey kCheckedKey = {0x299F31D0A4093822, 0x0370734413198A2E};

PhiloxWords host_philox(ops::RandomKey key, uint64_t position) {
  uint64_t a = position & 0xFFFFFFFF, b = position >> 32;
  uint64_t c = key.stream & 0xFFFFFFFF, d = key.stream >> 32;
  for (uint64_t round = 0; round < 10; ++round) {
    const uint64_t first = a * 0xD2511F53, second = c * 0xCD9E8D57;
    a = (second >> 32 ^ b ^ (key.seed + round * 0x9E3779B9)) & 0xFFFFFFFF;
    c = (first >> 32 ^ d ^ ((key.seed >> 32) + round * 0xBB67AE85)) & 0xFFFFFFFF;
    b = second & 0xFFFFFFFF;
    d = first & 0xFFFFFFFF;
  }
  return {static_cast<uint32_t>(a), static_cast<uint32_t>(b), static_cast<uint32_t>(c),
          static_cast<uint32_t>(d)};
}

double host_uniform(int64_t element) {
  return (host_philox(kCheckedKey, element / 4)[element % 4] >> 8) * 0x1p-24;
}

void expect_words(Lab& lab, const PhiloxWords& actual, const PhiloxWords& exact) {
  for (size_t i = 0; i < exact.size(); ++i) lab.expect(actual[i], exact[i], 0);
}

void check_philox(Lab& lab) {
  // Random123's known answers.
  expect_words(lab, host_philox({}, 0), {0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8});
  expect_words(lab, host_philox({~0ULL, ~0ULL}, ~0ULL),
               {0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD});
  expect_words(lab, host_philox(kCheckedKey, 0x85A308D3243F6A88),
               {0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1});

  const Tensor out = lab.blank(DType::kI64, {2, 40});
  const ops::RandomKey partly_on_card = {kCheckedKey.seed, kCheckedKey.stream - 5,
                                         lab.given(DType::kI64, {1}, {5}).tensor.data};
  run(lab.context(), ops::Random{Distribution::kIntegers, out, partly_on_card});
  const Bytes bytes = lab.bytes_of(out);
  for (int draw = 0; draw < 40; ++draw) {
    PhiloxWords words;
    std::memcpy(words.data(), &bytes[draw * sizeof(words)], sizeof(words));
    expect_words(lab, words, host_philox(kCheckedKey, draw));
  }
}

void check_normal_numbers(Lab& lab) {
  const Tensor out = lab.blank(DType::kF32, {131});
  run(lab.context(), ops::Random{Distribution::kNormal, out, kCheckedKey, 0, 2});
  const Values actual = lab.values_of(out);
  for (int64_t i = 0; i < 131; ++i) {
    const double radius = 2 * std::sqrt(-2 * std::log(host_uniform(i & ~1)));
    const double angle = 2 * std::numbers::pi * host_uniform(i | 1);
    lab.expect(actual[i], radius * (i % 2 == 0 ? std::cos(angle) : std::sin(angle)),
               4 * kEpsilon * radius);
  }
}

void check_dropout(Lab& lab) {
  const Array in = lab.random(DType::kBF16, {131});
  const ops::Dropout op = {lab.blank(DType::kBF16, {131}), lab.blank(DType::kBool, {131}),
                           in.tensor, kCheckedKey, 0.75};
  run(lab.context(), op);
  const Values actual = lab.values_of(op.out), mask = lab.values_of(op.kept);
  for (int64_t i = 0; i < 131; ++i) {
    const double kept = host_uniform(i) >= 0.75 ? 1 : 0;
    lab.expect(mask[i], kept, 0);
    lab.expect(actual[i], 4 * kept * in.at(i), 0);
  }
}

// Each mean is within five of its standard errors.
void check_rejection_sampling(Lab& lab) {
  constexpr int64_t kCount = 256;
  const Tensor out = lab.blank(DType::kF32, {kCount});
  const auto expect = [&](Distribution distribution, double a, double mean, double variance) {
    run(lab.context(), ops::Random{distribution, out, kCheckedKey, a, 0.75});
    const Values actual = lab.values_of(out);
    lab.expect(std::reduce(actual.begin(), actual.end()) / kCount, mean,
               5 * std::sqrt(variance / kCount));
  };
  expect(Distribution::kGamma, 0.5, 0.5, 0.5);
  expect(Distribution::kPoisson, 3, 3, 3);
  expect(Distribution::kBinomial, 400, 300, 75);
}

}  // namespace

void add_random_checks(std::vector<Check>& checks) {
  checks.push_back({"the Philox generator", Scope::kFull, check_philox});
  checks.push_back({"normal random numbers", Scope::kFull, check_normal_numbers});
  checks.push_back({"dropout", Scope::kFull, check_dropout});
  checks.push_back({"rejection sampling", Scope::kFull, check_rejection_sampling});
}

}  // namespace oldflame::selftest
