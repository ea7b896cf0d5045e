oldflame_test_library(ollama_decoy ollama_decoy.cpp)
target_sources(ollama_decoy PRIVATE "${PROJECT_SOURCE_DIR}/src/hosts/ggml/layout.cpp")
target_link_libraries(ollama_decoy PRIVATE oldflame_ggml_headers)
