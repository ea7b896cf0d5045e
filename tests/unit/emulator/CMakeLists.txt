oldflame_test(emulator_tests
  harness.cpp float_cases.cpp integer_cases.cpp
  copies_test.cpp counting_test.cpp driver_test.cpp faults_test.cpp graphs_test.cpp
  global_races_test.cpp injection_test.cpp instructions_test.cpp modules_test.cpp warps_test.cpp)
target_link_libraries(emulator_tests
  PRIVATE oldflame_base oldflame_driver_abi Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(emulator_tests PRIVATE
  OLDFLAME_EMULATOR_LIBRARY="$<TARGET_FILE:oldflame_emulator>"
  OLDFLAME_AVX2_OBJECTS="'$<JOIN:$<TARGET_OBJECTS:oldflame_emulator_avx2>,' '>'"
  OLDFLAME_NM="${CMAKE_NM}"
  OLDFLAME_PTXAS="${OLDFLAME_PTXAS}")
add_dependencies(emulator_tests oldflame_emulator)
gtest_discover_tests(emulator_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
