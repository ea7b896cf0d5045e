oldflame_test(bench_tests
  ../../support/environment.cpp bench_test.cpp cache_test.cpp timing_test.cpp tune_test.cpp
  vendor_test.cpp)
target_link_libraries(bench_tests PRIVATE oldflame_base oldflame_bench oldflame_fmt test_support)
target_compile_definitions(bench_tests PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}")
add_dependencies(bench_tests oldflame_emulator)
gtest_discover_tests(bench_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
