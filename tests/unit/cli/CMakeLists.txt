oldflame_test_library(decoy_backend decoy_backend.cpp)
target_sources(decoy_backend PRIVATE "${PROJECT_SOURCE_DIR}/src/hosts/ggml/layout.cpp")
target_link_libraries(decoy_backend PRIVATE stock_ggml oldflame_ggml_headers)
