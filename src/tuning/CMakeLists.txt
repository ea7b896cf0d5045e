oldflame_layer(oldflame_tuning STATIC cache.cpp files.cpp)
target_link_libraries(oldflame_tuning
  PUBLIC oldflame_ops
  PRIVATE fmt::fmt-header-only nlohmann_json::nlohmann_json)
