cmake_minimum_required(VERSION 3.28)
project(oldflame VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_options(-march=x86-64 -Wall -Wextra -Wshadow -Werror -Wno-missing-field-initializers)

# GoogleTest's package sets this too. Left to it, the flags would change at the next configuration,
# and half of the code would be built again.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

include(cmake/Layers.cmake)
include(cmake/Sanitizers.cmake)

# conda-forge's fmt is a shared library, which our binaries may not need, and in its header-only
# form it adds seconds to every file.
add_library(oldflame_fmt STATIC src/fmt.cpp)
target_include_directories(oldflame_fmt SYSTEM PUBLIC
  $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)

# cpp-httplib's own CMake package would link OpenSSL and Brotli, which our binaries may not need.
add_library(oldflame_httplib INTERFACE)
target_include_directories(oldflame_httplib SYSTEM INTERFACE "${OLDFLAME_ENV}/http/include")
target_link_libraries(oldflame_httplib INTERFACE Threads::Threads)

add_subdirectory(src/base)
add_subdirectory(src/cards)
add_subdirectory(src/binaries)
add_subdirectory(src/driver)
add_subdirectory(src/doctor)
if(OLDFLAME_SANITIZE)
  oldflame_borrow_emulator()
else()
  add_subdirectory(src/emulator)
endif()
add_subdirectory(src/kernels)
add_subdirectory(src/sharing)
add_subdirectory(src/runtime)
add_subdirectory(src/ops)
add_subdirectory(src/selftest)
add_subdirectory(src/tuning)
add_subdirectory(src/bench)
add_subdirectory(src/core)
add_subdirectory(src/kubernetes)
add_subdirectory(src/hosts/ggml)
add_subdirectory(src/hosts/onnxruntime)
add_subdirectory(src/hosts/torch)
add_subdirectory(python)
add_subdirectory(src/launcher)
add_subdirectory(src/cli)

option(OLDFLAME_TESTS "Build the tests" ON)
if(OLDFLAME_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(OLDFLAME_SANITIZE)
  oldflame_set_sanitized_levels()
endif()
