// The checks, by family of kernels. The qgemm and attention cases are public so that tests can
// sweep more shapes than a self-test has time for.
#pragma once

#include <vector>

#include "selftest/fusion/decoder_layer.hpp"

namespace oldflame::selftest {

struct QGemmCase {
  DType type;
  int64_t depth, rows, columns;
  int64_t batches = 1;
  int64_t weight_batches = 1;
  bool pack = true;  // if the weights can be
  bool addend = false;
  // Activations that lose nothing as signed bytes, which holds DP4A to FP32's tolerance.
  bool exact_in_bytes = true;
  double weight_scale = 1;
  double input_scale = 1;
  bool scale = false;  // of the whole matrix
};

Check qgemm_check(const QGemmCase& shape, Scope scope = Scope::kFull);

struct AttentionCase {
  DType type;
  int64_t key_size, value_size, keys, queries;
  int64_t heads = 2;
  int64_t key_heads = 2;
  int64_t batches = 1;
  bool mask = true;
  bool extras = false;  // ALiBi, sinks and a soft cap
  double query_scale = 1;
  double value_scale = 1;
  DType value_type = type;
  // The mask's biases are all 0, as a causal model's are, so that whole tiles take the fast path.
  bool plain_mask = false;
};

Check attention_check(const AttentionCase& shape, Scope scope = Scope::kFull);

// GEMMs of one input, which the same launch computes and lays out.
struct PromptCase {
  enum Producer { kNorm, kTwoNorms, kGate };

  Producer producer;
  std::vector<DType> types;
  int64_t depth, columns;
  double scale = 1;          // of the input
  bool keeps_input = false;  // whether the caller reads it too
  int64_t launches = 0;  // if above 0, it must take just so many, and write no more than it must
};

Check prompt_check(const PromptCase& shape, Scope scope = Scope::kFull);

// With `expected_launches` above 0, the layer must take just so many.
Check layer_check(const LayerShape& shape, int64_t expected_launches = 0,
                  Scope scope = Scope::kFull);

// A product of one column, its norm, and products of that by each of `readers`, in two launches.
Check late_norm_check(DType writer, const std::vector<DType>& readers, double magnitude = 1,
                      Scope scope = Scope::kFull);
void add_decode_checks(std::vector<Check>& checks);

struct ScanCase {
  int64_t size, head_size, heads, groups, tokens;
  bool rate_by_channel = false;  // as in Mamba, where Mamba-2 has one for each head
};

Check ssm_scan_check(const ScanCase& shape);

enum class WkvRule { kGla, kRwkv6, kRwkv7 };

Check wkv_check(WkvRule rule, int64_t size, int64_t tokens);

// Norms of 404 channels, for tests that leave too little scratch memory for them.
std::vector<Check> wide_norm_checks();

std::vector<Check> all_checks();

// Each is defined in its family's folder. Tests and benchmarks run some groups by themselves.
void add_flash_attention_checks(std::vector<Check>& checks);
void add_flash_decoding_checks(std::vector<Check>& checks);
void add_flash_sdpa_checks(std::vector<Check>& checks);
void add_sparse_attention_checks(std::vector<Check>& checks);
void add_convolution_checks(std::vector<Check>& checks);
void add_im2col_checks(std::vector<Check>& checks);
void add_cast_checks(std::vector<Check>& checks);
void add_concat_checks(std::vector<Check>& checks);
void add_float8_checks(std::vector<Check>& checks);
void add_copy_checks(std::vector<Check>& checks);
void add_pad_checks(std::vector<Check>& checks);
void add_arange_tril_triu_checks(std::vector<Check>& checks);
void add_foreach_checks(std::vector<Check>& checks);
void add_pointwise_checks(std::vector<Check>& checks);
void add_pointwise_complex_checks(std::vector<Check>& checks);
void add_fft_checks(std::vector<Check>& checks);
void add_unary_binary_checks(std::vector<Check>& checks);
void add_fuser_checks(std::vector<Check>& checks);
void add_fusion_checks(std::vector<Check>& checks);
void add_prompt_checks(std::vector<Check>& checks);
void add_gemm_checks(std::vector<Check>& checks);
void add_indexing_checks(std::vector<Check>& checks);
void add_linalg_checks(std::vector<Check>& checks);
void add_ctc_loss_checks(std::vector<Check>& checks);
void add_nll_loss_checks(std::vector<Check>& checks);
void add_expert_bias_checks(std::vector<Check>& checks);
void add_moe_block_checks(std::vector<Check>& checks);
void add_moe_checks(std::vector<Check>& checks);
void add_norm_checks(std::vector<Check>& checks);
void add_rms_norm_checks(std::vector<Check>& checks);
void add_pool_checks(std::vector<Check>& checks);
void add_probe_checks(std::vector<Check>& checks);
void add_blockwise_checks(std::vector<Check>& checks);
void add_blockwise_optimizer_checks(std::vector<Check>& checks);
void add_int8_gemm_checks(std::vector<Check>& checks);
void add_matmul_nbits_checks(std::vector<Check>& checks);
void add_qgemm_checks(std::vector<Check>& checks);
void add_random_checks(std::vector<Check>& checks);
void add_lstm_gru_cell_checks(std::vector<Check>& checks);
void add_recurrent_checks(std::vector<Check>& checks);
void add_ssm_scan_wkv_checks(std::vector<Check>& checks);
void add_reduce_checks(std::vector<Check>& checks);
void add_hyper_connections_checks(std::vector<Check>& checks);
void add_resize_checks(std::vector<Check>& checks);
void add_rope_checks(std::vector<Check>& checks);
void add_rope_table_checks(std::vector<Check>& checks);
void add_softmax_checks(std::vector<Check>& checks);
void add_sort_checks(std::vector<Check>& checks);
void add_grid_sample_checks(std::vector<Check>& checks);
void add_nms_checks(std::vector<Check>& checks);
void add_roi_align_checks(std::vector<Check>& checks);

}  // namespace oldflame::selftest
