target_sources(oldflame_ggml PRIVATE routes.cpp)
