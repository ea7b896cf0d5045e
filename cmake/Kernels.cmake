# Device code: clang compiles each module to PTX for every target, ptxas 11.8 assembles the cubins,
# and both are embedded, compressed. Outputs are sm_NN/<module>.ptx and .cubin.
set(OLDFLAME_TARGETS 30 35 50 52 60 61 70)

# Denormals must survive (no flush-to-zero flag), and shared memory is read through several types.
set(OLDFLAME_DEVICE_FLAGS
  -x cuda -std=c++20 -O3 --cuda-device-only -nocudainc -nocudalib --cuda-path=/nonexistent
  -ffreestanding -fno-strict-aliasing -Wall -Wextra -Werror -Wno-unknown-cuda-version)

# oldflame_kernel_module(<module> <source> [compiler flags...] [PTX_FOR <targets...>])
#
# PTX_FOR is for code that does not tell all cards apart. It is compiled for those targets alone,
# 30 among them, and each card takes the nearest below its own. Each generation still gets a cubin,
# and so does sm_61: the cubin for sm_60 widens halves with an instruction that is slow there.
function(oldflame_kernel_module module source)
  if(OLDFLAME_SANITIZE)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 2 given "" "" PTX_FOR)
  if(NOT given_PTX_FOR)
    set(given_PTX_FOR ${OLDFLAME_TARGETS})
  endif()
  foreach(target ${OLDFLAME_TARGETS})
    set(stem "${CMAKE_CURRENT_BINARY_DIR}/sm_${target}/${module}")
    file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/sm_${target}")
    # The oldest PTX that will do: tensor cores need 6.4, which driver 418 knows.
    set(isa 60)
    if(target GREATER_EQUAL 70)
      set(isa 64)
    endif()
    if(target IN_LIST given_PTX_FOR)
      set(ptx "${stem}.ptx")
      add_custom_command(OUTPUT "${ptx}"
        COMMAND "${OLDFLAME_CLANG}" ${OLDFLAME_DEVICE_FLAGS} --cuda-gpu-arch=sm_${target}
          --cuda-feature=+ptx${isa} ${given_UNPARSED_ARGUMENTS} -MD -MF "${stem}.d" -MT "${ptx}"
          -S "${CMAKE_CURRENT_SOURCE_DIR}/${source}" -o "${stem}.raw"
        COMMAND "${CMAKE_COMMAND}" "-DIN=${stem}.raw" "-DOUT=${ptx}"
          -P "${PROJECT_SOURCE_DIR}/cmake/TrimPtx.cmake"
        DEPENDS "${source}" "${PROJECT_SOURCE_DIR}/cmake/TrimPtx.cmake"
        DEPFILE "${stem}.d"
        COMMENT "Compiling ${module} for sm_${target}"
        VERBATIM)
    endif()
    if(target EQUAL 30)
      set(cubin none)
    elseif(target IN_LIST given_PTX_FOR OR NOT target EQUAL 52)
      set(cubin "${stem}.cubin")
      add_custom_command(OUTPUT "${cubin}"
        COMMAND "${OLDFLAME_PTXAS}" -arch=sm_${target} --warn-on-spills --warning-as-error
          "${ptx}" -o "${cubin}"
        DEPENDS "${ptx}"
        COMMENT "Assembling ${module} for sm_${target}"
        VERBATIM)
    endif()
    set_directory_properties(PROPERTIES
      ${module}_${target}_ptx "${ptx}" ${module}_${target}_cubin "${cubin}")
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY OLDFLAME_MODULES ${module})
endfunction()

# oldflame_kernel_family(<folder> <names...> [FLAGS <compiler flags...>] [PTX_FOR <targets...>])
#
# Declares the module <name> from <folder>/<name>.cu, for each name.
function(oldflame_kernel_family folder)
  cmake_parse_arguments(PARSE_ARGV 1 family "" "" "FLAGS;PTX_FOR")
  foreach(name ${family_UNPARSED_ARGUMENTS})
    oldflame_kernel_module(${name} ${folder}/${name}.cu ${family_FLAGS} PTX_FOR ${family_PTX_FOR})
  endforeach()
endfunction()

# Compresses every module declared so far into <stem>.xz, with its table in <stem>.inc.
function(oldflame_pack_kernels stem)
  get_property(modules DIRECTORY PROPERTY OLDFLAME_MODULES)
  foreach(module ${modules})
    foreach(target ${OLDFLAME_TARGETS})
      get_directory_property(ptx ${module}_${target}_ptx)
      get_directory_property(cubin ${module}_${target}_cubin)
      list(APPEND files "${ptx}" "${cubin}")
      string(APPEND rows "${module} ${target} ${ptx} ${cubin}\n")
    endforeach()
  endforeach()
  list(REMOVE_ITEM files none)
  list(REMOVE_DUPLICATES files)
  string(REPLACE "${CMAKE_CURRENT_BINARY_DIR}/" "" rows "${rows}")

  file(CONFIGURE OUTPUT "${stem}.txt" CONTENT "${rows}" @ONLY)
  add_custom_command(OUTPUT "${stem}.xz" "${stem}.inc"
    COMMAND "${OLDFLAME_PYTHON}" -s -E -m tools.pack_kernels
      "${stem}.txt" "${stem}.xz" "${stem}.inc"
    DEPENDS ${files} "${stem}.txt" "${PROJECT_SOURCE_DIR}/tools/pack_kernels.py"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    COMMENT "Compressing the kernels"
    VERBATIM)
endfunction()

# Gives <layer> those modules, for its frames.cpp and embedded_modules.cpp.
function(oldflame_embed_kernels layer)
  set(stem "${OLDFLAME_PLAIN_TREE}/src/kernels/images")
  if(NOT OLDFLAME_SANITIZE)
    oldflame_pack_kernels("${stem}")
  endif()
  target_sources(${layer} PRIVATE "${stem}.xz" "${stem}.inc")
  set_source_files_properties(frames.cpp PROPERTIES OBJECT_DEPENDS "${stem}.xz")
  target_compile_definitions(${layer} PRIVATE
    OLDFLAME_FRAMES="${stem}.xz" OLDFLAME_MODULE_TABLE="${stem}.inc")
  target_include_directories(${layer} SYSTEM PRIVATE "${OLDFLAME_ENV}/compression/include")
  target_link_libraries(${layer} PRIVATE "${OLDFLAME_ENV}/compression/lib/liblzma.a")
endfunction()
