oldflame_layer(oldflame_runtime STATIC
  allocator.cpp buffer.cpp counting.cpp device.cpp folders.cpp interop.cpp link.cpp log.cpp machine.cpp
  meter.cpp modules.cpp recording.cpp settings.cpp stats.cpp stats_file.cpp stream.cpp tenancy.cpp
  capture.cpp launch_graph.cpp upload_ring.cpp)
target_link_libraries(oldflame_runtime
  PUBLIC oldflame_cards oldflame_driver oldflame_sharing
  PRIVATE oldflame_base oldflame_fmt nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
