add_subdirectory(abi)
