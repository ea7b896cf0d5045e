include("${PROJECT_SOURCE_DIR}/cmake/Kernels.cmake")

# A module is named after its source file. The driver loads each at its first use, so rare
# operators have modules of their own.
oldflame_kernel_family(attention flash_sdpa_backward top_k_mask PTX_FOR 30)
oldflame_kernel_family(attention lightning_indexer PTX_FOR 30 35)
oldflame_kernel_family(conv im2col PTX_FOR 30)
oldflame_kernel_family(copy copy transpose)
oldflame_kernel_family(copy concat pad PTX_FOR 30)
oldflame_kernel_family(copy float8 PTX_FOR 30)
oldflame_kernel_family(elementwise blockwise_optimizer PTX_FOR 30)
oldflame_kernel_family(elementwise foreach fused_adam_sgd PTX_FOR 30)
oldflame_kernel_family(elementwise pointwise pointwise_double pointwise_f32 pointwise_half PTX_FOR 30)
oldflame_kernel_family(elementwise pointwise_special PTX_FOR 30)
oldflame_kernel_family(elementwise pointwise_complex FLAGS -fno-jump-tables PTX_FOR 30)
oldflame_kernel_family(fft fft FLAGS -fno-jump-tables PTX_FOR 30)
oldflame_kernel_family(fuser fuser_functions FLAGS -fno-jump-tables PTX_FOR 30)
oldflame_kernel_family(indexing embedding_bag gather nonzero PTX_FOR 30)
oldflame_kernel_family(indexing scatter PTX_FOR 30 35 60 70)
oldflame_kernel_family(linalg cholesky_lu_qr triangular_solve PTX_FOR 30)
oldflame_kernel_family(loss ctc_loss nll_loss_cross_entropy PTX_FOR 30)
oldflame_kernel_family(moe add_expert_bias moe_sort)
oldflame_kernel_family(moe moe_route moe_sum PTX_FOR 30 35 61)
oldflame_kernel_family(norm rms_norm PTX_FOR 30)
oldflame_kernel_family(norm row_chain)
oldflame_kernel_family(norm batch_norm_group_norm_instance_norm layer_norm PTX_FOR 30)
oldflame_kernel_family(pool max_pool_avg_pool PTX_FOR 30)
oldflame_kernel_family(probe probe)
oldflame_kernel_family(qgemm prepare_activations prepare_tiles)
oldflame_kernel_family(qgemm expansion PTX_FOR 30 35)
oldflame_kernel_family(qgemm int8_gemm PTX_FOR 30 35 61)
oldflame_kernel_family(qgemm matmul_nbits PTX_FOR 30 35)
oldflame_kernel_family(qgemm quantize_linear PTX_FOR 30)
oldflame_kernel_family(qgemm quantize_blockwise PTX_FOR 30)
oldflame_kernel_family(random dropout random rejection_sampling PTX_FOR 30)
oldflame_kernel_family(recurrent gated_delta_rule solve_triangular ssm_conv)
oldflame_kernel_family(recurrent lstm_gru_cell PTX_FOR 30)
oldflame_kernel_family(recurrent rwkv_wkv ssm_scan PTX_FOR 30 35)
oldflame_kernel_family(reduce hyper_connections PTX_FOR 30)
oldflame_kernel_family(reduce cumsum_scan reduce PTX_FOR 30)
oldflame_kernel_family(resize resize_upsample PTX_FOR 30)
oldflame_kernel_family(rope rope rope_table rope_vectors)
oldflame_kernel_family(softmax softmax PTX_FOR 30)
oldflame_kernel_family(sort argsort_topk)
oldflame_kernel_family(sort bitonic_sort searchsorted PTX_FOR 30)
oldflame_kernel_family(vision grid_sample roi_align PTX_FOR 30 60)
oldflame_kernel_family(vision nms PTX_FOR 30)

# Flash decoding is built once for aligned F16 caches, and once for all others.
oldflame_kernel_module(flash_decoding_f16 attention/flash_decoding.cu -DCACHE_READER=HalfOctets)
oldflame_kernel_module(flash_decoding_any attention/flash_decoding.cu -DCACHE_READER=AnyOctets)

# LLVM's vector combiner would split 16-byte shared loads into words, which have bank conflicts.
set(whole_loads -mllvm -disable-vector-combine)

# As is_companion() in qgemm/qgemv.hpp has them.
set(gemv_flags_Q5_0 -DCOMPANION_TYPE=kQ8_0)
set(gemv_flags_Q4_K -DCOMPANION_TYPE=kQ6_K)
set(gemv_flags_Q5_K -DCOMPANION_TYPE=kQ6_K)

# Flash attention is built for each reader of keys and values, with FP32 or the card's fastest engine.
function(flash_attention_module variant reader fastest)
  oldflame_kernel_module(flash_attention_${variant} attention/flash_attention.cu -DREADER=${reader}
    -DFASTEST_ENGINE=${fastest} ${whole_loads} -fno-jump-tables ${ARGN})
endfunction()
flash_attention_module(f16 F16Reader 1 PTX_FOR 30 35 50 60 61 70)
flash_attention_module(floats FloatsReader 0 PTX_FOR 30 35)
flash_attention_module(any AnyReader 0 PTX_FOR 30 35)
flash_attention_module(quantised AnyReader 1 -DVOLTA_ONLY PTX_FOR 30 70)

# The quantised GEMV and GEMM are built once for each type of weights.
set(tile_flags ${whole_loads} -mllvm -pragma-unroll-threshold=100000)  # for a step on tensor cores
foreach(type F32 F16 BF16 Q4_0 Q5_0 Q8_0 Q4_1 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K MXFP4 IQ4_NL IQ4_XS
    NVFP4)
  string(TOLOWER ${type} suffix)
  oldflame_kernel_module(qgemv_${suffix} qgemm/qgemv.cu -DWEIGHT_TYPE=k${type} ${gemv_flags_${type}})
  set(traits "")
  if(NOT type MATCHES "^B?F")
    list(APPEND traits -DIS_QUANTISED)
  endif()
  if(type MATCHES "Q[45]_K")
    list(APPEND traits -DTAKES_GUESTS)
  endif()
  oldflame_kernel_module(qgemm_${suffix} qgemm/qgemm.cu -DWEIGHT_TYPE=k${type} ${traits} ${tile_flags})
  if(NOT type MATCHES "^B?F")
    oldflame_kernel_module(packing_${suffix} qgemm/packing.cu -DWEIGHT_TYPE=k${type})
  endif()
endforeach()

oldflame_kernel_family(attention flash_sdpa_backward_tensor_cores FLAGS ${tile_flags} -fno-jump-tables
  PTX_FOR 30 70)

# The other types take the tiles of the expanded type.
foreach(type IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S)
  string(TOLOWER ${type} suffix)
  oldflame_kernel_module(packing_${suffix} qgemm/packing.cu -DWEIGHT_TYPE=k${type} PTX_FOR 30)
endforeach()
oldflame_kernel_family(qgemm qgemv_codebook PTX_FOR 30 35 61 70)
oldflame_kernel_family(qgemm qgemv_never_packed FLAGS -fno-jump-tables PTX_FOR 30 35 61)
oldflame_kernel_module(qgemm_expanded qgemm/qgemm.cu -DWEIGHT_TYPE=kExpanded -DIS_QUANTISED
  ${tile_flags})

# The matrices of bitsandbytes and PyTorch have their levels and layout as parameters.
oldflame_kernel_family(qgemm qgemv_blockwise FLAGS ${whole_loads} -fno-jump-tables PTX_FOR 30 35)
oldflame_kernel_family(qgemm qgemm_blockwise FLAGS ${tile_flags} -fno-jump-tables
  PTX_FOR 30 35 50 60 70)

# With jump tables, the epilogue's choices among a few cases would become indirect branches.
set(gemm_flags ${whole_loads} -fno-jump-tables)
foreach(type F32 F16 BF16)
  string(TOLOWER ${type} suffix)
  oldflame_kernel_module(gemm_simt_${suffix} gemm/gemm_simt.cu -DELEMENT_TYPE=k${type}
    ${gemm_flags} PTX_FOR 30 35)
endforeach()
oldflame_kernel_family(gemm gemm_small gemv FLAGS ${gemm_flags} PTX_FOR 30 35)
oldflame_kernel_family(gemm gemm_tensor_cores FLAGS ${tile_flags} -fno-jump-tables PTX_FOR 30 70)
oldflame_kernel_family(gemm gemm_scaled FLAGS ${tile_flags} -fno-jump-tables PTX_FOR 30 60 61 70)
oldflame_kernel_family(conv depthwise depthwise_2d winograd FLAGS ${gemm_flags} PTX_FOR 30 35)
oldflame_kernel_family(recurrent rnn_sequence FLAGS ${gemm_flags} PTX_FOR 30 35)

oldflame_layer(oldflame_kernels STATIC embedded_modules.cpp frames.cpp)
set_target_properties(oldflame_kernels PROPERTIES UNITY_BUILD OFF)  # see frames.hpp
oldflame_embed_kernels(oldflame_kernels)
