add_executable(reloader reloader.cpp)
target_link_libraries(reloader PRIVATE
  stock_llama oldflame_driver_abi oldflame_fmt test_support ${CMAKE_DL_LIBS})
