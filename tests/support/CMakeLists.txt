oldflame_layer(test_support INTERFACE)

set(llama "${OLDFLAME_ENV}/llama")

# Only llama.cpp's own headers: the folder holds those of its dependencies too.
set(headers "${CMAKE_CURRENT_BINARY_DIR}/include")
file(MAKE_DIRECTORY "${headers}")
foreach(header ggml.h ggml-alloc.h ggml-backend.h ggml-cpp.h ggml-cpu.h ggml-opt.h gguf.h
    llama.h llama-cpp.h)
  file(CREATE_LINK "${llama}/include/${header}" "${headers}/${header}" SYMBOLIC)
endforeach()
add_library(stock_ggml INTERFACE)
target_include_directories(stock_ggml SYSTEM INTERFACE "${headers}")
target_link_libraries(stock_ggml INTERFACE
  "${llama}/lib/libggml.so" "${llama}/lib/libggml-base.so" "${llama}/lib/libggml-cpu.so")
target_link_options(stock_ggml INTERFACE LINKER:--allow-shlib-undefined)

add_library(stock_llama INTERFACE)
target_link_libraries(stock_llama INTERFACE stock_ggml "${llama}/lib/libllama.so")
