oldflame_layer(oldflame_sharing STATIC
  account.cpp clock.cpp folder.cpp format.cpp ledger.cpp open_file_locks.cpp seat.cpp tally.cpp
  tenant.cpp turns.cpp usage.cpp)
target_link_libraries(oldflame_sharing PRIVATE oldflame_cards oldflame_fmt Threads::Threads)
