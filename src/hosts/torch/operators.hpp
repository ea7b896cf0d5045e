// The kernels, by family.
#pragma once

namespace oldflame::pytorch {

void add_operators();

void add_storage_operators();
void add_copy_operators();
void add_autocast_rules();
void add_collective_operators();
void add_query_operators();
void add_reduction_operators();
void add_sort_operators();
void add_gather_operators();
void add_scatter_operators();
void add_advanced_indexing_operators();
void add_embedding_operators();
void add_concat_and_pad_operators();
void add_distance_operators();
void add_gemm_operators();
void add_convolution_operators();
void add_im2col_operators();
void add_arithmetic_operators();
void add_math_operators();
void add_activation_operators();
void add_fill_operators();
void add_foreach_operators();
void add_random_operators();

namespace layers {
void add_softmax();
void add_nll_loss();
void add_layer_norm();
void add_batch_and_group_norm();
void add_pooling();
void add_fractional_max_pooling();
void add_interpolation();
void add_vision_operators();
void add_attention();
void add_rnn_cells();
void add_lstm_and_gru();
void add_margin_losses();
void add_ctc_loss();
}  // namespace layers

}  // namespace oldflame::pytorch
