oldflame_layer(oldflame_report STATIC
  card_steps.cpp document.cpp host_steps.cpp llama_model.cpp local_server.cpp redaction.cpp
  report.cpp session.cpp weights.cpp whisper_model.cpp)
target_compile_definitions(oldflame_report PRIVATE OLDFLAME_VERSION="${PROJECT_VERSION}")
target_compile_options(oldflame_report PRIVATE -O1)
target_link_libraries(oldflame_report
  PUBLIC oldflame_doctor
  PRIVATE oldflame_base oldflame_fmt oldflame_httplib nlohmann_json::nlohmann_json)
