oldflame_layer(oldflame_selftest STATIC
  first_use.cpp host_values.cpp lab.cpp reference.cpp selftest.cpp
  attention/flash_attention_checks.cpp attention/flash_sdpa_checks.cpp
  attention/flash_decoding_checks.cpp attention/sparse_attention_checks.cpp
  conv/convolution_checks.cpp conv/im2col_checks.cpp
  copy/concat_checks.cpp copy/copy_checks.cpp copy/pad_checks.cpp
  copy/float8_checks.cpp
  elementwise/arange_tril_triu_checks.cpp elementwise/foreach_checks.cpp
  elementwise/pointwise_checks.cpp
  elementwise/pointwise_complex_checks.cpp
  fft/fft_checks.cpp
  fuser/fuser_checks.cpp fuser/random_programs.cpp fuser/reference.cpp
  fusion/decode_checks.cpp fusion/decoder_layer.cpp fusion/fusion_checks.cpp fusion/prompt_checks.cpp
  gemm/gemm_checks.cpp gemm/reference.cpp
  indexing/indexing_checks.cpp
  linalg/linalg_checks.cpp
  loss/ctc_loss_checks.cpp loss/nll_loss_checks.cpp
  moe/expert_bias_checks.cpp moe/moe_block.cpp moe/moe_block_checks.cpp moe/moe_checks.cpp
  norm/norm_checks.cpp norm/rms_norm_checks.cpp
  pool/pool_checks.cpp
  probe/probe_checks.cpp
  qgemm/int8_gemm_checks.cpp qgemm/matmul_nbits_checks.cpp qgemm/qgemm_checks.cpp
  qgemm/blockwise_checks.cpp elementwise/blockwise_optimizer_checks.cpp
  random/random_checks.cpp
  recurrent/lstm_gru_cell_checks.cpp recurrent/recurrent_checks.cpp
  recurrent/rnn_sequence_checks.cpp recurrent/ssm_scan_wkv_checks.cpp
  reduce/hyper_connections_checks.cpp reduce/reduce_checks.cpp
  resize/resize_checks.cpp
  rope/rope_checks.cpp
  softmax/softmax_checks.cpp
  sort/sort_checks.cpp
  vision/grid_sample_checks.cpp vision/nms_checks.cpp vision/roi_align_checks.cpp)
target_link_libraries(oldflame_selftest
  PUBLIC oldflame_ops
  PRIVATE oldflame_fmt)
