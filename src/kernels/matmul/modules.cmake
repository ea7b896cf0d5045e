# The matrix kernels, built once for each type of weights.
oldflame_kernel_module(prepare matmul/prepare.cu)
oldflame_kernel_module(experts matmul/sort.cu)
oldflame_kernel_module(codebook weights/codebook.cu)
foreach(type F32 F16 BF16 Q4_0 Q5_0 Q8_0 Q4_1 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K MXFP4 IQ4_NL IQ4_XS)
  string(TOLOWER ${type} suffix)
  oldflame_kernel_module(matvec_${suffix} matmul/matvec.cu -DWEIGHT_TYPE=k${type})
  # LLVM's vector combiner would split 16-byte shared loads into words, which have bank conflicts.
  oldflame_kernel_module(matmul_${suffix} matmul/matmul.cu -DWEIGHT_TYPE=k${type}
    -mllvm -disable-vector-combine)
  if(NOT type MATCHES "^B?F")
    oldflame_kernel_module(packing_${suffix} weights/packing.cu -DWEIGHT_TYPE=k${type})
  endif()
endforeach()
