// What is benchmarked.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "bench/store.hpp"
#include "selftest/checks.hpp"
#include "selftest/conv/convolution_checks.hpp"
#include "selftest/fusion/decoder_layer.hpp"
#include "selftest/gemm/gemm_checks.hpp"
#include "selftest/moe/moe_block.hpp"
#include "selftest/moe/moe_checks.hpp"
#include "selftest/recurrent/rnn_sequence_checks.hpp"

namespace oldflame::bench {

// What a card allows a case.
struct Room {
  int64_t rotation_bytes = 0;  // to read between two uses of the same memory; 0 for one copy
  int64_t memory_bytes = 0;
  double multiply_adds = 0;  // the most in one run of a whole step
};

// A case, set up on the card.
struct Workload {
  // Each does the case's work once, and reads its own copy of the weights or the cache.
  std::vector<std::vector<ops::Step>> turns;
  std::optional<Tensor> watched;  // the first turn's copy
  double share = 1;               // of the case's work that a turn does
  std::string note;               // what was cut to fit the card
  // So many steps at each end of a turn stand for the layers around it, whose launches it shares.
  // Those before it run once beforehand, and those after it only as far as they join its launches.
  size_t lead_in = 0, lead_out = 0;
};

// What is known of a case before it runs.
struct Facts {
  std::string name;  // stable, and the same at every size
  DType type;        // of the weights or the cache
  std::vector<std::pair<std::string, int64_t>> shape;
  int64_t multiply_adds = 0;
  int64_t watched_bytes = 0;  // the weights as in a file, or the cache
  int64_t least_bytes = 0;    // those, with the inputs read once and the outputs written once
  int64_t tokens = 0;         // if it is a whole step
};

struct Case {
  // What `build` gives, as a host has it after its first prompt.
  Workload workload(Store& store, const Room& room) const {
    Workload built = build(store, room);
    for (std::vector<ops::Step>& steps : built.turns) selftest::keep_row_ranges(store.lab(), steps);
    return built;
  }

  Facts facts;
  std::vector<selftest::Check> checks;  // small, and of the same kernels
  std::function<Workload(Store&, const Room&)> build;
};

struct AttentionShape {
  DType cache;
  int64_t heads, key_heads, keys, queries;
  bool causal = true;
};

struct Model {
  selftest::LayerShape layer;
  int64_t layers;
  int64_t vocabulary;
};

inline constexpr int64_t kHeadSize = 128;
// As in Llama-2-7B's Q4_0 file.
inline constexpr DType kOutputType = DType::kQ6_K;

Case matmul_case(std::string name, DType type, int64_t depth, int64_t rows, int64_t columns);
Case experts_case(std::string name, const selftest::MoeCase& shape);
// From the norm to the residual.
Case moe_block_case(std::string name, const selftest::MoeBlockShape& shape);
Case attention_case(std::string name, const AttentionShape& shape);
// With a causal mask.
Case sdpa_backward_case(std::string name, DType type, int64_t size, int64_t heads, int64_t tokens);
Case ssm_scan_case(std::string name, const selftest::ScanCase& shape);
Case rwkv_case(std::string name, selftest::WkvRule rule, int64_t heads, int64_t tokens);
// Both directions of one layer, without the product of its inputs.
Case rnn_case(std::string name, const selftest::RnnCase& shape, bool backward = false);
// Query, key and value projections of one token, with a quarter as many key heads.
Case grouped_gemm_case(std::string name, DType type, int64_t columns, int64_t depth);
// Of one batch, with a result that is not transposed.
Case gemm_case(std::string name, const selftest::GemmCase& shape);
// In two dimensions, which are alike.
Case convolution_case(std::string name, const selftest::ConvolutionCase& shape);
Case layer_case(std::string name, const selftest::LayerShape& shape);
// Such a layer between two others.
Case decode_layer_case(std::string name, const selftest::LayerShape& shape);
// The launches of a token outside its layers: the cast of the mask, a norm, and the logits.
Case output_case(std::string name, const Model& model);
// All layers, then the output layer of the last token.
Case step_case(std::string name, const Model& model);

// Enough copies of `bytes` to fill the room's rotation.
int64_t copies_for(const Room& room, int64_t bytes);

// The dimensions of the catalogue's cases.
struct Sizes {
  int64_t width;                        // of a square matrix, and the depth of all but the narrow
  int64_t narrow_width;                 // of a small model's square matrix
  int64_t few_rows;                     // of a grouped key projection
  int64_t tiled_rows;                   // of tiled matmul
  int64_t heads, key_heads;             // of attention
  int64_t short_context, long_context;  // of decode attention
  int64_t prompt;                       // queries and keys of prefill attention
  Model decode, prefill;
  selftest::MoeBlockShape moe_decode, moe_prefill;
  int64_t gemm_side;
  int64_t images, image_side, channels;  // of a 3 x 3 layer
  int64_t lstm_size;
  int64_t half_side, half_images;  // of the cases for tensor cores and half2
  bool whole_steps;
  std::string note;  // how these fall short of a 7B model
};

// Llama-2-7B's, Qwen3-30B-A3B's experts, and ResNet-50's second stage.
Sizes full_sizes();
// What the emulator gets through in seconds.
Sizes emulator_sizes();

void add_fuser_cases(std::vector<Case>& cases, const Sizes& sizes);
void add_blockwise_cases(std::vector<Case>& cases, const Sizes& sizes);
std::vector<Case> catalogue(const Sizes& sizes);

}  // namespace oldflame::bench
