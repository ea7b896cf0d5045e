add_subdirectory(abi)

oldflame_layer(oldflame_driver STATIC driver.cpp)
target_link_libraries(oldflame_driver
  PUBLIC oldflame_driver_abi
  PRIVATE oldflame_fmt ${CMAKE_DL_LIBS})
