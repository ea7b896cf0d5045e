foreach(name reduce scan sort gather pieces padding)
  oldflame_kernel_module(arrays_${name} arrays/${name}.cu PTX_FOR 30)
endforeach()
oldflame_kernel_module(arrays_scatter arrays/scatter.cu PTX_FOR 30 35 60 70)
