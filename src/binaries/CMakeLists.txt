oldflame_layer(oldflame_binaries STATIC
  compression.cpp draft.cpp elf.cpp fatbin.cpp file_formats.cpp inspect.cpp jit.cpp mend.cpp ptx.cpp
  repair.cpp scan.cpp toolkit.cpp usage.cpp verdict.cpp walk.cpp zip.cpp)
set(compression "${OLDFLAME_ENV}/compression")
target_include_directories(oldflame_binaries SYSTEM PUBLIC "${compression}/include")
target_link_libraries(oldflame_binaries
  PUBLIC oldflame_base oldflame_cards
  PRIVATE oldflame_fmt Threads::Threads ${CMAKE_DL_LIBS}
    "${compression}/lib/liblz4.a" "${compression}/lib/libz.a" "${compression}/lib/libzstd.a")

add_library(oldflame_redirect MODULE redirect/redirect.cpp)
set_target_properties(oldflame_redirect PROPERTIES OUTPUT_NAME oldflame-redirect)
oldflame_product(oldflame_redirect)
