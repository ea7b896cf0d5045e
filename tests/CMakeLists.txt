find_package(GTest REQUIRED)
include(GoogleTest)

# The code under test does the work, and optimising most tests takes longer than it saves.
add_compile_options(-O0)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/bin")
# The runtime looks for the emulator in ../lib/oldflame from the program.
file(MAKE_DIRECTORY "${CMAKE_BINARY_DIR}/tests/lib")
file(CREATE_LINK "${CMAKE_BINARY_DIR}/lib/oldflame" "${CMAKE_BINARY_DIR}/tests/lib/oldflame" SYMBOLIC)

# oldflame_test(<target> sources...): a GoogleTest program in build/tests/bin, run by CTest.
function(oldflame_test target)
  add_executable(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE GTest::gtest GTest::gtest_main)
endfunction()

# Libraries that the Python tests load, in build/tests/lib.
function(oldflame_test_library target source)
  add_library(${target} MODULE ${source})
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/lib"
    CXX_VISIBILITY_PRESET default)
endfunction()

add_subdirectory(support)
add_subdirectory(unit)
add_subdirectory(hosts/ggml)
add_subdirectory(hosts/llama)
add_subdirectory(hosts/ollama)
add_subdirectory(hosts/onnxruntime)
add_subdirectory(system/faults)
add_subdirectory(system/sharing)
if(NOT OLDFLAME_SANITIZE)
  add_subdirectory(system/toolchain)
endif()
