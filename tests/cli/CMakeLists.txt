# Libraries that the Python tests load, in build/tests/lib.
function(oldflame_test_library target source)
  add_library(${target} MODULE ${source})
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/lib"
    CXX_VISIBILITY_PRESET default)
endfunction()

oldflame_test_library(decoy_backend decoy_backend.cpp)
target_sources(decoy_backend PRIVATE "${PROJECT_SOURCE_DIR}/src/hosts/ggml/layout.cpp")
target_link_libraries(decoy_backend PRIVATE stock_ggml oldflame_ggml_headers)
