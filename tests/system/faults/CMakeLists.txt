add_executable(llama_job jobs/llama_job.cpp)
target_link_libraries(llama_job PRIVATE
  stock_llama oldflame_driver_abi oldflame_fmt test_support Threads::Threads ${CMAKE_DL_LIBS})

if(OLDFLAME_SANITIZE)
  add_executable(canary canary.cpp)
endif()
