# The pinned compilers under .env/. GCC's glibc 2.17 sysroot keeps the binaries usable on CentOS 7.
get_filename_component(OLDFLAME_ENV "${CMAKE_CURRENT_LIST_DIR}/../.env" ABSOLUTE)
set(OLDFLAME_TOOLS "${OLDFLAME_ENV}/tools")
set(OLDFLAME_NVIDIA "${OLDFLAME_TOOLS}/lib/python3.12/site-packages/nvidia")

set(CMAKE_CXX_COMPILER "${OLDFLAME_TOOLS}/bin/x86_64-conda-linux-gnu-g++")
set(CMAKE_PREFIX_PATH "${OLDFLAME_TOOLS}")

set(OLDFLAME_CLANG "${OLDFLAME_TOOLS}/bin/clang++")
set(OLDFLAME_PYTHON "${OLDFLAME_TOOLS}/bin/python")
set(OLDFLAME_PTXAS "${OLDFLAME_NVIDIA}/cuda_nvcc/bin/ptxas")
set(OLDFLAME_CUDA_INCLUDE "${OLDFLAME_NVIDIA}/cuda_runtime/include")
