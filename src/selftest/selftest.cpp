#include "selftest/selftest.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <string_view>
#include <utility>

#include "kernels/embedded_modules.hpp"
#include "kernels/qgemm/qgemm.hpp"
#include "selftest/checks.hpp"
#include "selftest/recurrent/rnn_sequence_checks.hpp"

namespace oldflame::selftest {
namespace {

// Enough for every check, and little enough to run beside a host that has filled the card.
constexpr size_t kScratchBytes = size_t{2} << 20;

bool includes(Scope run, Scope check) {
  if (run == Scope::kFull || check == Scope::kFull) return run == Scope::kFull;
  return run == check || run == Scope::kQuick || check == Scope::kQuick;
}

// Holds the checks to the kernels that the build has, so that none can be added unchecked.
Result check_coverage(const ops::Context& context) {
  constexpr std::string_view kEntry = ".entry ";
  const std::set<std::string> used = context.kernels_used();
  std::vector<std::string> missed;
  for (const kernels::EmbeddedModule& image : kernels::embedded_modules()) {
    if (image.target != context.info().target) continue;
    const std::string_view ptx = kernels::ptx_of(image);
    for (size_t at = ptx.find(kEntry); at != std::string_view::npos; at = ptx.find(kEntry, at)) {
      at += kEntry.size();
      std::string name = fmt::format("{}/{}", image.module, ptx.substr(at, ptx.find('(', at) - at));
      if (!used.contains(name)) missed.push_back(std::move(name));
    }
  }
  return {.name = fmt::format("all {} kernels were checked", used.size() + missed.size()),
          .passed = missed.empty(),
          .problem = missed.empty() ? "" : fmt::format("never ran: {}", fmt::join(missed, ", "))};
}

// sm_35 has two engines for quantised tiles, and a user or `tune` may choose either.
Result run_on_other_engine(ops::Context& context, Check check) {
  int& bits = context.tuning().matmul_fp64_bits;
  const int own = std::exchange(bits, bits == 0 ? 8 : 0);
  check.name += bits == 0 ? " in FP32" : " in FP64";
  Result result = run_check(context, check);
  bits = own;
  return result;
}

}  // namespace

std::vector<Check> all_checks() {
  std::vector<Check> checks;
  add_copy_checks(checks);
  add_flash_attention_checks(checks);
  add_flash_decoding_checks(checks);
  add_flash_sdpa_checks(checks);
  add_sparse_attention_checks(checks);
  add_convolution_checks(checks);
  add_im2col_checks(checks);
  add_cast_checks(checks);
  add_concat_checks(checks);
  add_float8_checks(checks);
  add_pad_checks(checks);
  add_arange_tril_triu_checks(checks);
  add_foreach_checks(checks);
  add_unary_binary_checks(checks);
  add_pointwise_checks(checks);
  add_pointwise_complex_checks(checks);
  add_fft_checks(checks);
  add_fuser_checks(checks);
  add_gemm_checks(checks);
  add_indexing_checks(checks);
  add_linalg_checks(checks);
  add_ctc_loss_checks(checks);
  add_nll_loss_checks(checks);
  add_expert_bias_checks(checks);
  add_moe_checks(checks);
  add_moe_block_checks(checks);
  add_norm_checks(checks);
  add_rms_norm_checks(checks);
  add_pool_checks(checks);
  add_probe_checks(checks);
  add_blockwise_checks(checks);
  add_blockwise_optimizer_checks(checks);
  add_int8_gemm_checks(checks);
  add_matmul_nbits_checks(checks);
  add_qgemm_checks(checks);
  add_random_checks(checks);
  add_lstm_gru_cell_checks(checks);
  add_recurrent_checks(checks);
  add_rnn_sequence_checks(checks);
  add_ssm_scan_wkv_checks(checks);
  add_reduce_checks(checks);
  add_hyper_connections_checks(checks);
  add_resize_checks(checks);
  add_rope_checks(checks);
  add_rope_table_checks(checks);
  add_softmax_checks(checks);
  add_sort_checks(checks);
  add_grid_sample_checks(checks);
  add_nms_checks(checks);
  add_roi_align_checks(checks);
  add_fusion_checks(checks);
  add_prompt_checks(checks);
  return checks;
}

std::vector<Result> run(runtime::Device& device, Scope scope,
                        const std::function<void(const Result&)>& progress) {
  std::vector<Result> results;
  const auto report = [&](Result result) {
    results.push_back(std::move(result));
    if (progress) progress(results.back());
  };
  ops::Context context(device, {.scratch_bytes = kScratchBytes});
  for (const Check& check : all_checks()) {
    if (!includes(scope, check.scope)) continue;
    bool has_engines = false;
    if (scope == Scope::kFull && context.info().target == kernels::kFp64Target) {
      context.observe_launches([&](const ops::Kernel& kernel, const ops::Grid& /*grid*/) {
        has_engines |= kernel.module == "qgemm" && !kernel.variant.starts_with('F') &&
                       kernel.variant != "BF16";
      });
    }
    report(run_check(context, check));
    context.observe_launches({});
    if (has_engines) report(run_on_other_engine(context, check));
  }
  if (scope == Scope::kFull) report(check_coverage(context));
  return results;
}

}  // namespace oldflame::selftest
