file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)

add_executable(seen ${sources})
target_include_directories(seen PRIVATE .)
target_link_libraries(seen PRIVATE seen_serve seen_static Threads::Threads m)
require_input_libraries(seen)
set_target_properties(seen PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
