oldflame_layer(oldflame_bench STATIC
  bench.cpp catalogue.cpp gemm_conv_cases.cpp kernel_cases.cpp model_cases.cpp peaks.cpp
  moe_cases.cpp recurrent_cases.cpp
  sdpa_cases.cpp
  blockwise_cases.cpp
  report_json.cpp report_text.cpp runner.cpp store.cpp timing.cpp tune.cpp vendor.cpp
  vendor_libraries.cpp fuser_cases.cpp)
target_link_libraries(oldflame_bench
  PUBLIC oldflame_selftest oldflame_tuning nlohmann_json::nlohmann_json
  PRIVATE oldflame_fmt ${CMAKE_DL_LIBS})

# What `selftest`, `bench` and `tune` do and print.
add_library(oldflame_bench_machine STATIC
  machine/bench_run.cpp machine/card_report.cpp machine/selftest_run.cpp machine/tune_run.cpp)
target_compile_definitions(oldflame_bench_machine PRIVATE OLDFLAME_VERSION="${PROJECT_VERSION}")
target_compile_options(oldflame_bench_machine PRIVATE -O1)
target_link_libraries(oldflame_bench_machine
  PUBLIC oldflame_bench
  PRIVATE oldflame_base oldflame_fmt oldflame_ggml_headers)

# For `make cost` alone, so it is not shipped.
add_executable(oldflame_profile_layers profile_layers.cpp)
oldflame_product(oldflame_profile_layers)
target_link_libraries(oldflame_profile_layers PRIVATE oldflame_bench oldflame_fmt)
add_dependencies(oldflame_profile_layers oldflame_emulator)
