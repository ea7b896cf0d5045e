# Read at the start of llama.cpp's project. llama-cpp-python never loads the library that
# llama.cpp's tools share, which is half of the build.
set(LLAMA_BUILD_COMMON OFF)
