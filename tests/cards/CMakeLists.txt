target_sources(ggml_tests PRIVATE plugin_test.cpp)
target_link_libraries(ggml_tests PRIVATE oldflame_driver_abi ${CMAKE_DL_LIBS})

# A host for the Python tests of this folder.
set(headers "${CMAKE_CURRENT_BINARY_DIR}/include")
file(MAKE_DIRECTORY "${headers}")
foreach(header ggml-opt.h llama.h llama-cpp.h)
  file(CREATE_LINK "${OLDFLAME_ENV}/llama/include/${header}" "${headers}/${header}" SYMBOLIC)
endforeach()
add_executable(reloader reloader.cpp)
set_target_properties(reloader PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/bin")
target_include_directories(reloader SYSTEM PRIVATE "${headers}")
target_link_libraries(reloader PRIVATE
  stock_ggml "${OLDFLAME_ENV}/llama/lib/libllama.so" oldflame_driver_abi oldflame_fmt ${CMAKE_DL_LIBS})
