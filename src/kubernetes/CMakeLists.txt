oldflame_layer(oldflame_kubernetes STATIC card_numbers.cpp inventory.cpp listing.cpp)
target_link_libraries(oldflame_kubernetes PRIVATE oldflame_base oldflame_fmt)

# `make device-plugin` installs gRPC, and nothing else builds what needs it.
if(EXISTS "${OLDFLAME_ENV}/grpc/.installed/packages.conda")
  add_subdirectory(plugin EXCLUDE_FROM_ALL)
endif()
