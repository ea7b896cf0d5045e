oldflame_layer(oldflame_onnx_headers INTERFACE)

add_library(oldflame_onnx MODULE
  arena.cpp arithmetic.cpp arrays.cpp attention.cpp card.cpp compile.cpp factory.cpp graph.cpp
  index_checks.cpp operator.cpp options.cpp partition.cpp pass.cpp program.cpp provider.cpp
  single_nodes.cpp value.cpp
  fusion/epilogue.cpp fusion/fuser.cpp fusion/quantised.cpp fusion/siblings.cpp fusion/spelt_out.cpp
  operators/attention_fused.cpp operators/attention_standard.cpp operators/block_weights.cpp
  operators/einsum.cpp operators/indexing.cpp operators/layout.cpp operators/norms.cpp
  operators/pointwise.cpp operators/products.cpp operators/quantised.cpp operators/recurrent.cpp
  operators/reductions.cpp operators/sampling.cpp operators/views.cpp operators/windows.cpp)
oldflame_adapter(oldflame_onnx)
target_link_libraries(oldflame_onnx PRIVATE oldflame_fmt oldflame_onnx_headers)
target_include_directories(oldflame_onnx SYSTEM PRIVATE
  "${OLDFLAME_ENV}/onnx-c/include/onnxruntime/core/session")
target_compile_definitions(oldflame_onnx PRIVATE OLDFLAME_VERSION="${PROJECT_VERSION}")
set_target_properties(oldflame_onnx PROPERTIES OUTPUT_NAME onnxruntime-oldflame)
