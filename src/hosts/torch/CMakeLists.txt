add_library(oldflame_device_names MODULE preload/device_names.cpp preload/script_graphs.cpp)
oldflame_product(oldflame_device_names)
target_link_libraries(oldflame_device_names PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(oldflame_device_names PROPERTIES OUTPUT_NAME oldflame-device-names)

# The adapter for the PyTorch that the tests use. `python -m oldflame.torch build` makes the others.
set(torch "${OLDFLAME_ENV}/torch")
set(version_header "${torch}/include/torch/headeronly/version.h")
if(NOT EXISTS "${version_header}")
  return()
endif()
file(STRINGS "${version_header}" minor REGEX "define TORCH_VERSION_MINOR")
string(REGEX MATCH "[0-9]+" minor "${minor}")

oldflame_layer(oldflame_torch_headers INTERFACE)
add_library(oldflame_torch MODULE
  allocator.cpp autocast.cpp backend.cpp card.cpp collectives.cpp fallback.cpp generator.cpp
  late_checks.cpp lending.cpp profiler.cpp torchscript.cpp
  native.cpp pinned.cpp queries.cpp storage.cpp tensors.cpp
  variants.cpp
  attention/sdpa.cpp
  conv/convolution.cpp conv/im2col.cpp
  copy/concat_pad.cpp copy/copy.cpp
  copy/float8.cpp copy/reinterpreted.cpp
  elementwise/complex_arithmetic.cpp
  elementwise/activations.cpp elementwise/arithmetic.cpp elementwise/fill_arange.cpp
  elementwise/foreach.cpp elementwise/math.cpp elementwise/tensor_iterator.cpp
  fft/fft.cpp
  fusion/fuser.cpp
  gemm/complex_products.cpp gemm/fused_products.cpp gemm/gemm.cpp
  graphs/captured_random.cpp graphs/gradients.cpp graphs/graph.cpp graphs/queries.cpp
  graphs/results.cpp
  indexing/advanced_indexing.cpp indexing/embedding.cpp indexing/gather.cpp
  indexing/gather_scatter.cpp indexing/scatter.cpp
  linalg/cholesky_lu.cpp linalg/matrices.cpp linalg/qr.cpp
  loss/ctc_loss.cpp loss/margin_loss.cpp loss/nll_loss.cpp
  norm/batch_norm_group_norm.cpp norm/layer_norm.cpp
  pool/fractional_max_pool.cpp pool/pool.cpp
  qgemm/bitsandbytes.cpp qgemm/products.cpp elementwise/bitsandbytes_optimizers.cpp
  random/distributions.cpp
  recurrent/lstm_gru.cpp recurrent/rnn_cells.cpp recurrent/rnn_layer.cpp
  reduce/complex_reductions.cpp
  reduce/cdist.cpp reduce/reduce_scan.cpp
  resize/interpolate.cpp
  softmax/softmax.cpp
  sort/sort_topk.cpp
  sparse/sparse.cpp
  vision/grid_sample_roi_align_nms.cpp)
oldflame_adapter(oldflame_torch)
set_target_properties(oldflame_torch PROPERTIES OUTPUT_NAME oldflame-torch-2.${minor})
# After ours, since the environment has other versions of libraries that we use.
target_compile_options(oldflame_torch PRIVATE "-idirafter${torch}/include" -O1)
# As PyTorch itself is built. GCC finds an overflow that is not there in its reference counts.
target_compile_options(oldflame_torch PRIVATE -DNDEBUG -Wno-stringop-overflow)
target_link_libraries(oldflame_torch PRIVATE
  oldflame_torch_headers "${torch}/lib/libtorch_cpu.so" "${torch}/lib/libc10.so")
# They need a newer glibc than our sysroot has.
target_link_options(oldflame_torch PRIVATE LINKER:--allow-shlib-undefined)
add_dependencies(oldflame_torch oldflame_device_names)
