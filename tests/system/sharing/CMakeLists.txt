add_executable(tenant tenant.cpp)
target_link_libraries(tenant PRIVATE oldflame_ops)
add_dependencies(tenant oldflame_emulator)
