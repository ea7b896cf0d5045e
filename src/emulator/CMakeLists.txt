oldflame_layer(oldflame_emulator_headers INTERFACE)
target_link_libraries(oldflame_emulator_headers INTERFACE
  oldflame_cards oldflame_driver_abi oldflame_fmt)

# The handlers, once for each instruction set. They are optimised in every build type, because they
# rely on inlining and on tail calls.
set(avx2_options -mavx2 -mfma -mf16c -mno-vzeroupper)
foreach(build IN ITEMS baseline avx2)
  add_library(oldflame_emulator_${build} OBJECT
    lanes/collective.cpp lanes/floating.cpp lanes/half.cpp lanes/integer.cpp lanes/memory.cpp)
  target_compile_definitions(oldflame_emulator_${build} PRIVATE OLDFLAME_BUILD=${build})
  target_compile_options(oldflame_emulator_${build} PRIVATE
    -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -fno-stack-protector
    -fcf-protection=none ${${build}_options})
  # In one unit they would share one budget for inlining.
  set_target_properties(oldflame_emulator_${build} PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(oldflame_emulator_${build} PRIVATE oldflame_emulator_headers)
endforeach()

add_library(oldflame_emulator SHARED
  settings.cpp text.cpp
  api/call.cpp api/devices.cpp api/errors.cpp api/memory.cpp api/modules.cpp api/optional.cpp
  api/streams.cpp api/counting.cpp api/injection.cpp
  compile/assemble.cpp compile/builder.cpp compile/compile.cpp compile/lower_control.cpp
  compile/lower_float.cpp compile/lower_integer.cpp compile/lower_memory.cpp
  compile/order_blocks.cpp compile/simplify.cpp compile/symbols.cpp
  device/card_memory.cpp device/context.cpp device/cubin.cpp device/kernel.cpp device/machine.cpp
  device/copies.cpp device/graph.cpp device/module.cpp device/stream.cpp
  execute/atomic.cpp execute/block_runner.cpp execute/global_memory.cpp execute/launch.cpp
  execute/operation.cpp execute/race_detector.cpp execute/shared_checker.cpp
  execute/thread_pool.cpp execute/warp.cpp execute/watchdog.cpp execute/counter.cpp
  execute/global_race_detector.cpp execute/profile.cpp
  ptx/availability.cpp ptx/body.cpp ptx/lexer.cpp ptx/mnemonic.cpp ptx/outline.cpp ptx/syntax.cpp)
oldflame_product(oldflame_emulator)
# fmt/format.h cannot follow the uses of fmt/base.h that the other files make, and JSON's header
# would slow them all down.
set_source_files_properties(text.cpp execute/profile.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(oldflame_emulator PROPERTIES
  OUTPUT_NAME oldflame-emulator LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
target_link_libraries(oldflame_emulator PRIVATE
  oldflame_emulator_headers oldflame_emulator_baseline oldflame_emulator_avx2 oldflame_base
  nlohmann_json::nlohmann_json Threads::Threads)
# Its threads outlive dlclose, so the library must too.
target_link_options(oldflame_emulator PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:-z,nodelete)
