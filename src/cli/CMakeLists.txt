add_executable(oldflame
  arguments.cpp main.cpp
  selftest_command.cpp
  attach_command.cpp)
target_sources(oldflame PRIVATE
  http_server.cpp metrics_command.cpp status_command.cpp tenant_options.cpp)
# cpp-httplib is slow to compile, and this file seldom changes.
set_source_files_properties(http_server.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(oldflame PRIVATE oldflame_httplib)
target_sources(oldflame PRIVATE
  choices.cpp completion.cpp completion_scripts.cpp examples.cpp)
oldflame_product(oldflame)
oldflame_layer(oldflame_cli_headers INTERFACE)
target_link_libraries(oldflame PRIVATE
  oldflame_cli_headers oldflame_ggml_headers oldflame_runtime oldflame_selftest oldflame_tuning
  CLI11::CLI11 oldflame_fmt nlohmann_json::nlohmann_json)
target_compile_definitions(oldflame PRIVATE OLDFLAME_VERSION="${PROJECT_VERSION}")
target_compile_options(oldflame PRIVATE -O1)  # nothing here is hot, and CLI11 is slow to optimise
target_sources(oldflame PRIVATE kernel_frames.cpp)
target_link_libraries(oldflame PRIVATE oldflame_launcher)
add_dependencies(oldflame oldflame_ggml)

target_sources(oldflame PRIVATE doctor_command.cpp doctor_json.cpp doctor_text.cpp)
target_link_libraries(oldflame PRIVATE oldflame_doctor)

target_sources(oldflame PRIVATE bench_command.cpp card_report.cpp tune_command.cpp)
target_link_libraries(oldflame PRIVATE oldflame_bench)

target_sources(oldflame PRIVATE inspect_command.cpp judged_machine.cpp output.cpp repair_command.cpp)
target_link_libraries(oldflame PRIVATE oldflame_binaries)
add_dependencies(oldflame oldflame_redirect)

target_sources(oldflame PRIVATE report_command.cpp)
target_link_libraries(oldflame PRIVATE oldflame_report)
