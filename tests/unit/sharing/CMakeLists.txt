oldflame_test(sharing_tests ledger_test.cpp turns_test.cpp)
target_link_libraries(sharing_tests PRIVATE oldflame_sharing)
target_compile_definitions(sharing_tests PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}")
gtest_discover_tests(sharing_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
