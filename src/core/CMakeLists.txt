# The layers as one shared library, so that the adapters need no copy of the kernels.
set(layers
  oldflame_cards oldflame_driver oldflame_runtime oldflame_ops oldflame_selftest oldflame_tuning)
list(APPEND layers oldflame_sharing oldflame_hosts_common)
list(JOIN layers "," whole)
add_library(oldflame_core SHARED exception_state.cpp)
target_link_libraries(oldflame_core PRIVATE
  "$<LINK_LIBRARY:WHOLE_ARCHIVE,${whole}>" ${CMAKE_DL_LIBS})
foreach(layer ${layers})
  target_include_directories(oldflame_core INTERFACE
    $<TARGET_PROPERTY:${layer},INTERFACE_INCLUDE_DIRECTORIES>)
endforeach()

set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(oldflame_core PROPERTIES
  OUTPUT_NAME oldflame-core LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/lib/oldflame"
  SKIP_BUILD_RPATH ON LINK_DEPENDS "${exports}" LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,${whole}")
# The unwinder is the process's own, since exceptions leave this library.
target_link_options(oldflame_core PRIVATE
  ${OLDFLAME_OWN_RUNTIME} -shared-libgcc "LINKER:--version-script=${exports}"
  LINKER:-Bsymbolic LINKER:--no-undefined LINKER:--as-needed LINKER:-z,nodelete)
add_custom_command(TARGET oldflame_core POST_BUILD
  COMMAND "${CMAKE_COMMAND}" "-DFILE=$<TARGET_FILE:oldflame_core>"
    -P "${PROJECT_SOURCE_DIR}/cmake/RemoveRpath.cmake"
  VERBATIM)
