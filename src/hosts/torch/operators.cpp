#include "torch/operators.hpp"

#include "torch/fallback.hpp"
#include "torch/native.hpp"

namespace oldflame::pytorch {

void add_operators() {
  library_for("_").fallback(torch::CppFunction::makeFromBoxedFunction<&lacks_kernel>());
  for (const auto key :
       {c10::DispatchKey::SparsePrivateUse1, c10::DispatchKey::SparseCsrPrivateUse1}) {
    library_for("_", key).fallback(torch::CppFunction::makeFromBoxedFunction<&refuse_sparse>());
  }
  add_storage_operators();
  add_copy_operators();
  add_autocast_rules();
  add_collective_operators();
  add_query_operators();
  add_reduction_operators();
  add_sort_operators();
  add_gather_operators();
  add_scatter_operators();
  add_advanced_indexing_operators();
  add_embedding_operators();
  add_concat_and_pad_operators();
  add_distance_operators();
  add_gemm_operators();
  add_convolution_operators();
  add_im2col_operators();
  add_arithmetic_operators();
  add_math_operators();
  add_activation_operators();
  add_fill_operators();
  add_foreach_operators();
  add_random_operators();
  layers::add_softmax();
  layers::add_nll_loss();
  layers::add_layer_norm();
  layers::add_batch_and_group_norm();
  layers::add_pooling();
  layers::add_fractional_max_pooling();
  layers::add_interpolation();
  layers::add_vision_operators();
  layers::add_attention();
  layers::add_rnn_cells();
  layers::add_lstm_and_gru();
  layers::add_margin_losses();
  layers::add_ctc_loss();
}

}  // namespace oldflame::pytorch
