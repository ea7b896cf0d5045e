oldflame_layer(oldflame_tuning STATIC cache.cpp)
target_link_libraries(oldflame_tuning
  PUBLIC oldflame_ops
  PRIVATE oldflame_base oldflame_fmt nlohmann_json::nlohmann_json)
