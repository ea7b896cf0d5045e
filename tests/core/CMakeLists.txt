oldflame_test(core_tests
  cards_test.cpp environment.cpp indexing_test.cpp kernels_test.cpp limits_test.cpp
  link_test.cpp recording_test.cpp refusals_test.cpp runtime_test.cpp sequence_test.cpp
  stats_test.cpp)
target_link_libraries(core_tests PRIVATE oldflame_selftest oldflame_fmt)
add_dependencies(core_tests oldflame_emulator)
# The runtime looks for the emulator in ../lib/oldflame from the program.
file(MAKE_DIRECTORY "${CMAKE_BINARY_DIR}/tests/lib")
file(CREATE_LINK "${CMAKE_BINARY_DIR}/lib/oldflame" "${CMAKE_BINARY_DIR}/tests/lib/oldflame" SYMBOLIC)
gtest_discover_tests(core_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
target_sources(core_tests PRIVATE large_test.cpp products_test.cpp scaled_products_test.cpp)
target_sources(core_tests PRIVATE first_use_test.cpp images_test.cpp scatter_test.cpp)
target_compile_definitions(core_tests PRIVATE
  OLDFLAME_KERNELS_FOLDER="${OLDFLAME_PLAIN_TREE}/src/kernels")
