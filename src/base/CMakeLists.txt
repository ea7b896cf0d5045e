oldflame_layer(oldflame_base STATIC atomic_file.cpp files.cpp process.cpp shell.cpp)
target_link_libraries(oldflame_base PRIVATE Threads::Threads)
