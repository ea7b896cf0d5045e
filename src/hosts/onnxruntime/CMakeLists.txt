oldflame_layer(oldflame_onnx_headers INTERFACE)

add_library(oldflame_onnx MODULE
  arena.cpp arithmetic.cpp arrays.cpp attention.cpp card.cpp compile.cpp control_flow_memcpy.cpp
  factory.cpp graph.cpp index_checks.cpp operator.cpp options.cpp partition.cpp pass.cpp
  program.cpp provider.cpp stretch.cpp value.cpp
  fusion/epilogue.cpp fusion/fuser.cpp fusion/horizontal_gemm.cpp fusion/norm_gelu_attention.cpp
  fusion/qdq_int8.cpp
  formula.cpp fusion/chain.cpp
  operators/attention_contrib.cpp operators/attention_standard.cpp operators/concat_pad_tile.cpp
  operators/conv.cpp operators/einsum.cpp operators/elementwise.cpp
  operators/gather_scatter_topk.cpp operators/gemm.cpp operators/matmul_nbits.cpp
  operators/norm.cpp operators/pool.cpp operators/quantize_int8.cpp operators/reduce_softmax.cpp
  operators/resize_grid_sample.cpp operators/rnn_gru_lstm.cpp operators/roi_align_nms.cpp
  operators/views.cpp
  coded_types.cpp fusion/wide_sums.cpp operators/deform_conv.cpp operators/dft_stft_windows.cpp
  operators/float8_int4_uint64.cpp operators/qlinear.cpp operators/random.cpp operators/unique.cpp)
oldflame_adapter(oldflame_onnx)
target_link_libraries(oldflame_onnx PRIVATE oldflame_fmt oldflame_onnx_headers)
target_include_directories(oldflame_onnx SYSTEM PRIVATE
  "${OLDFLAME_ENV}/onnx-c/include/onnxruntime/core/session")
target_compile_definitions(oldflame_onnx PRIVATE OLDFLAME_VERSION="${PROJECT_VERSION}")
set_target_properties(oldflame_onnx PROPERTIES OUTPUT_NAME onnxruntime-oldflame)
