oldflame_layer(oldflame_launcher STATIC
  run_stats.cpp signal_witness.cpp supervisor.cpp
  llama/checks.cpp llama/command_line.cpp llama/exposure.cpp llama/model_file.cpp)
target_compile_options(oldflame_launcher PRIVATE -O1)
target_link_libraries(oldflame_launcher
  PUBLIC oldflame_base oldflame_runtime
  PRIVATE oldflame_fmt oldflame_ggml_headers)
