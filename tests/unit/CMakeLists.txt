# The layers of the core share one program, since each program embeds all of the kernels.
oldflame_test(core_tests ../support/environment.cpp
  cards/cards_test.cpp kernels/embedded_modules_test.cpp ops/fusion_test.cpp ops/gemm_test.cpp
  ops/indexing_test.cpp ops/large_test.cpp ops/limits_test.cpp ops/pieces_test.cpp ops/prompt_test.cpp
  ops/refusals_test.cpp ops/scaled_gemm_test.cpp ops/scatter_test.cpp runtime/link_test.cpp
  runtime/recording_test.cpp runtime/runtime_test.cpp runtime/stats_test.cpp
  ops/fuser_test.cpp
  ops/rnn_sequence_test.cpp
  ops/blockwise_test.cpp
  ops/moe_test.cpp ops/scratch_loan_test.cpp selftest/first_use_test.cpp selftest/kernels_test.cpp)
target_link_libraries(core_tests PRIVATE oldflame_selftest oldflame_fmt test_support)
target_compile_definitions(core_tests PRIVATE
  OLDFLAME_KERNELS_FOLDER="${OLDFLAME_PLAIN_TREE}/src/kernels")
add_dependencies(core_tests oldflame_emulator)
gtest_discover_tests(core_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

foreach(layer base bench binaries cli doctor kubernetes sharing)
  add_subdirectory(${layer})
endforeach()
if(NOT OLDFLAME_SANITIZE)
  add_subdirectory(emulator)
endif()
