oldflame_test(toolchain_tests driver_abi_test.cpp real_driver_test.cpp)
# driver_abi_test.cpp includes cuda.h in a mode of its own.
set_target_properties(toolchain_tests PROPERTIES UNITY_BUILD OFF)
target_link_libraries(toolchain_tests PRIVATE oldflame_driver_abi ${CMAKE_DL_LIBS})
target_include_directories(toolchain_tests SYSTEM PRIVATE "${OLDFLAME_CUDA_INCLUDE}")
target_compile_definitions(toolchain_tests PRIVATE
  OLDFLAME_REAL_DRIVER="${OLDFLAME_ENV}/debian/libcuda.so.1")
gtest_discover_tests(toolchain_tests DISCOVERY_MODE PRE_TEST)
