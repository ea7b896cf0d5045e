oldflame_layer(oldflame_sharing STATIC
  account.cpp clock.cpp folder.cpp format.cpp ledger.cpp open_file_locks.cpp seat.cpp tally.cpp
  tenant.cpp turns.cpp usage.cpp)
target_link_libraries(oldflame_sharing PRIVATE oldflame_cards oldflame_fmt Threads::Threads)

# By themselves, so that the plug-ins do not carry them.
add_library(oldflame_sharing_reports STATIC prometheus.cpp status_report.cpp)
target_compile_options(oldflame_sharing_reports PRIVATE -O1)
target_link_libraries(oldflame_sharing_reports
  PUBLIC oldflame_sharing
  PRIVATE oldflame_fmt nlohmann_json::nlohmann_json)
