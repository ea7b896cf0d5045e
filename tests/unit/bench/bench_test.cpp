#include <algorithm>
#include <nlohmann/json.hpp>

#include "bench/report.hpp"
#include "ops/qgemm/packing.hpp"
#include "support.hpp"

namespace oldflame::testing {
namespace {

using bench::Status;
using ops::DType;

double a_millisecond(const bench::Work& work) {
  work();
  return 1e-3;
}

bench::Report run_on(const char* id, const bench::Plan& plan) {
  ops::Context context(card(id), {.scratch_bytes = 2 << 20});
  return bench::run(context, plan);
}

bench::Facts full_facts(const std::string& name) {
  std::vector<bench::Case> cases = bench::default_plan(false).cases;
  bench::keep_only(cases, {name});
  return cases.front().facts;
}

class TimedPath : public OnCard {};

TEST_P(TimedPath, TimesEveryCaseByEvents) {
  const bench::Report report = run_on(GetParam(), tiny_plan({}));
  EXPECT_GT(report.peaks->bytes_per_second, 0);
  EXPECT_GT(report.peaks->fma_per_second, 0);
  EXPECT_GT(report.peaks->launch_seconds, 0);
  EXPECT_EQ(report.outcomes.size(), bench::default_plan(false).cases.size());
  for (const bench::Outcome& outcome : report.outcomes) {
    ASSERT_EQ(outcome.status, Status::kDone) << outcome.facts.name << ": " << outcome.note;
    EXPECT_GT(outcome.timing->seconds, 0) << outcome.facts.name;
    EXPECT_TRUE(outcome.timing->graph) << outcome.facts.name;
    EXPECT_FALSE(outcome.trace.counts);
  }
}

INSTANTIATE_TEST_SUITE_P(Bench, TimedPath, ::testing::Values("gtx770", "v100"), card_name);

TEST(Bench, ChecksRunEveryKernelThatTheirCaseDoes) {
  for (const bench::Case& one : bench::catalogue(tiny_sizes())) {
    ops::Context checked(card("p100"), {.scratch_bytes = 2 << 20});
    bench::Checker(checked).require(one.checks);
    const std::set<std::string> used = checked.kernels_used();
    bench::Store store(checked);
    const bench::Trace trace = trace_workload(store, one.workload(store, kAmpleRoom), false);
    ASSERT_FALSE(trace.kernels.empty());
    for (const bench::Launched& launched : trace.kernels) {
      EXPECT_TRUE(used.contains(launched.kernel)) << one.facts.name << ": " << launched.kernel;
    }
  }
}

TEST(Bench, AWholeStepIsLlama2At7B) {
  // The model's 6,738,415,616 parameters, less its embedding table and its norms.
  constexpr int64_t kMultiplied = 6'738'415'616 - 32000 * 4096 - 65 * 4096;
  const bench::Facts decode = full_facts("decode.step");
  EXPECT_EQ(decode.multiply_adds, kMultiplied + 32 * 2 * 4096 * 256);
  EXPECT_NEAR(decode.least_bytes, 3.75e9 + 32 * 2 * 4096 * 256 * 2, 5e6);
  EXPECT_EQ(full_facts("prefill.step").tokens, 512);
  EXPECT_EQ(full_facts("matvec.Q4_0").watched_bytes, 4096 * 4096 / 32 * 18);
}

TEST(Bench, ReportsRatesAsSharesOfThePeaks) {
  bench::Plan plan = tiny_plan({"matvec.F32", "decode.step"});
  plan.clock = a_millisecond;
  const bench::Report report = run_on("k80", plan);
  const auto json = json_of(report);
  EXPECT_EQ(json["method"], "measured");
  EXPECT_DOUBLE_EQ(json["peaks"]["bytes_per_second"], 2 * 8192 / 1e-3);
  EXPECT_DOUBLE_EQ(json["peaks"]["fma_per_second"], 13 * 256 * 256 / 1e-3);
  EXPECT_DOUBLE_EQ(json["peaks"]["launch_seconds"], 1e-3 / 4);

  // Two copies of the weights take turns within the millisecond.
  const auto& matvec = json["cases"][0]["measured"];
  EXPECT_EQ(matvec["copies"], 2);
  EXPECT_DOUBLE_EQ(matvec["seconds"], 0.5e-3);
  EXPECT_DOUBLE_EQ(matvec["bandwidth_share"], 2 * 4 * (256 * 256 + 512) / (2 * 8192.0));
  EXPECT_DOUBLE_EQ(matvec["fma_share"], 2 / 13.0);
  EXPECT_DOUBLE_EQ(json["cases"][1]["measured"]["tokens_per_second"], 1000);

  EXPECT_PRED2(holds, heading_of(report, card("k80").info()), "Launch:  250.0 us");
  EXPECT_PRED2(holds, row_of(report, report.outcomes[0]), "500.0 us   0.0%     0.5");
  EXPECT_PRED2(holds, summary_of(report), "decode.step: 1000.0 tokens/s, measured.\n");
}

TEST(Bench, ASmallSlowCardRunsFewerLayersAndSaysSo) {
  const bench::Facts layer = tiny_plan({"decode.layer"}).cases.front().facts;
  bench::Plan plan = tiny_plan({"decode.step"});
  plan.clock = a_millisecond;
  plan.room = {.memory_bytes = 2 * layer.least_bytes, .multiply_adds = 3.5 * layer.multiply_adds};
  const bench::Report report = run_on("gt720", plan);
  const bench::Outcome& step = report.outcomes.front();
  EXPECT_EQ(step.trace.launches, 3 * 5 + 3);
  EXPECT_DOUBLE_EQ(step.timing->seconds, 1e-3 * 4 / 3);
  EXPECT_PRED2(holds, summary_of(report), "3 of 4 layers ran");
  EXPECT_PRED2(holds, summary_of(report), "weights of 2 layers took turns");
}

TEST(Bench, TurnsReadDistinctMemoryThatOutgrowsTheCache) {
  ops::Context context(card("v100"));
  const bench::Room room = bench::room_on(context.device());
  EXPECT_GE(room.rotation_bytes, 4 * (6 << 20));
  bench::Store store(context);
  const bench::Case one = bench::matmul_case("", DType::kQ4_0, 1024, 1024, 1);
  const bench::Workload workload = one.build(store, room);
  EXPECT_GE((std::ssize(workload.turns) - 1) * one.facts.watched_bytes, room.rotation_bytes);
  for (size_t i = 1; i < workload.turns.size(); ++i) {
    EXPECT_FALSE(ops::overlap(std::get<ops::QGemm>(workload.turns[i - 1][0]).weights,
                              std::get<ops::QGemm>(workload.turns[i][0]).weights));
  }
}

TEST(Bench, RepeatedPackedWeightsAreRealWeights) {
  ops::Context context(card("k80"));
  bench::Store store(context);
  for (const DType type : {DType::kQ4_0, DType::kQ6_K}) {
    ops::Tensor weights = store.copies(3, type, {768, 200}).back();
    ASSERT_TRUE(weights.packed);
    ops::unpack_weights(context, weights);
    const selftest::Values values = store.lab().values_of(weights);
    EXPECT_TRUE(std::equal(values.begin() + 64 * 768, values.end(), values.begin()));
    EXPECT_GT(std::ranges::max(values), 0.5);
    EXPECT_LE(std::ranges::max(values), 1);
  }
}

TEST(Bench, AWrongResultIsNeverTimed) {
  bench::Plan plan = tiny_plan({"matvec.F32", "matvec.BF16", "matvec.Q8_0"});
  plan.cases[0].checks.push_back({"wrong", {}, [](selftest::Lab& lab) { lab.expect(1, 2, 0.1); }});
  plan.cases[1].build = [](bench::Store& store, const bench::Room&) {
    return bench::Workload{{{ops::Copy{store.result({8}), store.result({8})}}}};
  };
  const bench::Report report = run_on("k80", plan);
  EXPECT_FALSE(report.passed());
  EXPECT_PRED2(holds, row_of(report, report.outcomes[0]), "FAILED: wrong");
  EXPECT_PRED2(holds, row_of(report, report.outcomes[1]), "not finite");
  EXPECT_FALSE(report.outcomes[0].timing || report.outcomes[1].timing);
  EXPECT_TRUE(report.outcomes[2].timing);
}

}  // namespace
}  // namespace oldflame::testing
