include("${PROJECT_SOURCE_DIR}/cmake/Kernels.cmake")

foreach(name map norm probe rope softmax transfer)
  oldflame_kernel_module(${name} ${name}.cu)
endforeach()

oldflame_kernel_module(prepare matmul/prepare.cu)
foreach(type F32 F16 BF16 Q4_0 Q5_0 Q8_0 Q4_K Q5_K Q6_K)
  string(TOLOWER ${type} suffix)
  oldflame_kernel_module(matvec_${suffix} matmul/matvec.cu -DWEIGHT_TYPE=k${type})
  # LLVM's vector combiner would split 16-byte shared loads into words, which have bank conflicts.
  oldflame_kernel_module(matmul_${suffix} matmul/matmul.cu -DWEIGHT_TYPE=k${type}
    -mllvm -disable-vector-combine)
  if(type MATCHES "^Q")
    oldflame_kernel_module(packing_${suffix} weights/packing.cu -DWEIGHT_TYPE=k${type})
  endif()
endforeach()


foreach(phase decode prefill)
  oldflame_kernel_module(attention_${phase}_f16 attention/${phase}.cu -DCACHE_READER=AlignedHalves)
  oldflame_kernel_module(attention_${phase}_any attention/${phase}.cu -DCACHE_READER=AnyElements)
endforeach()

oldflame_embed_kernels(images.cpp.in images_source)
oldflame_layer(oldflame_kernels STATIC "${images_source}")
