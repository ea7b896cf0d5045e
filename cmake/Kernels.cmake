# Device code: clang compiles each module to PTX for every target, ptxas 11.8 assembles the cubins,
# and the assembler's .incbin embeds both. Outputs are sm_NN/<module>.ptx and .cubin.
set(OLDFLAME_TARGETS 30 35 50 52 60 61 70)

# Denormals must survive (no flush-to-zero flag), and shared memory is read through several types.
set(OLDFLAME_DEVICE_FLAGS
  -x cuda -std=c++20 -O3 --cuda-device-only -nocudainc -nocudalib --cuda-path=/nonexistent
  -ffreestanding -fno-strict-aliasing -Wall -Wextra -Werror -Wno-unknown-cuda-version)

# oldflame_kernel_module(<module> <source> [compiler flags...])
function(oldflame_kernel_module module source)
  foreach(target ${OLDFLAME_TARGETS})
    set(stem "${CMAKE_CURRENT_BINARY_DIR}/sm_${target}/${module}")
    file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/sm_${target}")
    # The oldest PTX that will do: tensor cores need 6.4, which driver 418 knows.
    set(isa 60)
    if(target GREATER_EQUAL 70)
      set(isa 64)
    endif()
    add_custom_command(OUTPUT "${stem}.ptx"
      COMMAND "${OLDFLAME_CLANG}" ${OLDFLAME_DEVICE_FLAGS} --cuda-gpu-arch=sm_${target}
        --cuda-feature=+ptx${isa} ${ARGN} -MD -MF "${stem}.d" -MT "${stem}.ptx"
        -S "${CMAKE_CURRENT_SOURCE_DIR}/${source}" -o "${stem}.raw"
      COMMAND "${CMAKE_COMMAND}" "-DIN=${stem}.raw" "-DOUT=${stem}.ptx"
        -P "${PROJECT_SOURCE_DIR}/cmake/TrimPtx.cmake"
      DEPENDS "${source}" "${PROJECT_SOURCE_DIR}/cmake/TrimPtx.cmake"
      DEPFILE "${stem}.d"
      COMMENT "Compiling ${module} for sm_${target}"
      VERBATIM)
    if(target GREATER 30)
      add_custom_command(OUTPUT "${stem}.cubin"
        COMMAND "${OLDFLAME_PTXAS}" -arch=sm_${target} --warn-on-spills --warning-as-error
          "${stem}.ptx" -o "${stem}.cubin"
        DEPENDS "${stem}.ptx"
        COMMENT "Assembling ${module} for sm_${target}"
        VERBATIM)
    endif()
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY OLDFLAME_MODULES ${module})
endfunction()

# Writes the source file that embeds every module declared so far, and names it in <result>.
function(oldflame_embed_kernels template result)
  get_property(modules DIRECTORY PROPERTY OLDFLAME_MODULES)
  foreach(module ${modules})
    foreach(target ${OLDFLAME_TARGETS})
      foreach(kind ptx cubin)
        set(${kind} "oldflame_${module}_${target}_${kind}")
        set(file "${CMAKE_CURRENT_BINARY_DIR}/sm_${target}/${module}.${kind}")
        set(directive "")
        if(kind STREQUAL "ptx" OR target GREATER 30)
          set(directive ".incbin \"${file}\"")
          list(APPEND files "${file}")
        endif()
        string(APPEND embedded_files "EMBED(${${kind}}, R\"path(${directive})path\")\n")
      endforeach()
      string(APPEND image_entries
        "      {\"${module}\", ${target}, ${ptx}, {${cubin}, ${cubin}_end}},\n")
    endforeach()
  endforeach()
  set(source "${CMAKE_CURRENT_BINARY_DIR}/images.cpp")
  configure_file("${template}" "${source}" @ONLY)
  set_source_files_properties("${source}" PROPERTIES OBJECT_DEPENDS "${files}")
  set(${result} "${source}" PARENT_SCOPE)
endfunction()
