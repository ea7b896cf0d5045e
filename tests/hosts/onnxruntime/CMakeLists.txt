add_executable(from_cpp from_cpp.cpp)
target_include_directories(from_cpp SYSTEM PRIVATE
  "${OLDFLAME_ENV}/onnx-c/include/onnxruntime/core/session")
target_link_libraries(from_cpp PRIVATE ${CMAKE_DL_LIBS})
