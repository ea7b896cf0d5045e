oldflame_layer(oldflame_base STATIC
  atomic_file.cpp elf.cpp files.cpp output.cpp process.cpp shell.cpp source.cpp)
target_link_libraries(oldflame_base PRIVATE oldflame_fmt Threads::Threads)

# By itself, since cpp-httplib is slow to compile and the plug-ins have no use for it.
add_library(oldflame_http_server STATIC http_server.cpp)
target_compile_options(oldflame_http_server PRIVATE -O1)
target_link_libraries(oldflame_http_server PUBLIC oldflame_base PRIVATE oldflame_fmt oldflame_httplib)
