oldflame_layer(oldflame_base STATIC
  atomic_file.cpp elf.cpp files.cpp process.cpp shell.cpp source.cpp)
target_link_libraries(oldflame_base PRIVATE oldflame_fmt Threads::Threads)
