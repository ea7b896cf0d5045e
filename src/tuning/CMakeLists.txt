oldflame_layer(oldflame_tuning STATIC cache.cpp files.cpp)
target_link_libraries(oldflame_tuning
  PUBLIC oldflame_ops
  PRIVATE oldflame_fmt nlohmann_json::nlohmann_json)
