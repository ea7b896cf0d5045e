oldflame_layer(oldflame_hosts_common STATIC card.cpp)
target_link_libraries(oldflame_hosts_common
  PUBLIC oldflame_ops oldflame_selftest
  PRIVATE oldflame_tuning)
