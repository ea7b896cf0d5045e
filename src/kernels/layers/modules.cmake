oldflame_kernel_module(layers_attend layers/attend.cu PTX_FOR 30 70)
foreach(name attend_few attend_gradient cells channel_norm pick pool resize row_norm softmax
    transcript)
  oldflame_kernel_module(layers_${name} layers/${name}.cu PTX_FOR 30)
endforeach()
foreach(name grid_sample regions)
  oldflame_kernel_module(layers_${name} layers/${name}.cu PTX_FOR 30 60)
endforeach()
