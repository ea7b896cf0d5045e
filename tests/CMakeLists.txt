find_package(GTest REQUIRED)
include(GoogleTest)

# The code under test does the work, and optimising most tests takes longer than it saves.
add_compile_options(-O0)

# oldflame_test(<target> sources...): a GoogleTest program in build/tests/bin, run by CTest.
function(oldflame_test target)
  add_executable(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/bin")
  target_link_libraries(${target} PRIVATE GTest::gtest GTest::gtest_main)
endfunction()

add_subdirectory(base)
add_subdirectory(bench)
add_subdirectory(binaries)
add_subdirectory(cli)
add_subdirectory(core)
add_subdirectory(doctor)
add_subdirectory(ggml)
add_subdirectory(hosts)
add_subdirectory(kubernetes)
add_subdirectory(onnx)
add_subdirectory(sharing)
add_subdirectory(cards)  # adds to ggml_tests
add_subdirectory(faults)
if(NOT OLDFLAME_SANITIZE)
  add_subdirectory(emulator)
  add_subdirectory(toolchain)
endif()
