# Every .c file here is one libFuzzer target. scripts/fuzz builds and runs them.
if(NOT CMAKE_C_COMPILER_ID MATCHES "Clang")
  message(FATAL_ERROR "SEEN_FUZZ needs clang: configure with -DCMAKE_C_COMPILER=clang")
endif()

target_compile_options(seen_objects PRIVATE -fsanitize=fuzzer-no-link)
target_link_options(seen_static INTERFACE -fsanitize=fuzzer-no-link)

file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(fuzz_${name} ${source})
  target_include_directories(fuzz_${name} PRIVATE ../src ${XXHASH_INCLUDE_DIR})
  target_compile_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz_${name} PRIVATE seen_static -fsanitize=fuzzer)
  set_target_properties(fuzz_${name} PROPERTIES OUTPUT_NAME ${name})
endforeach()

target_sources(fuzz_module_call PRIVATE ../src/module/call.c)

if(NOT TARGET seen_serve)
  add_subdirectory(../src/serve serve)
endif()
target_compile_options(seen_serve PRIVATE -fsanitize=fuzzer-no-link)
target_include_directories(fuzz_serve_request PRIVATE ../src/serve)
target_link_libraries(fuzz_serve_request PRIVATE seen_serve)

file(GLOB_RECURSE input_sources CONFIGURE_DEPENDS ../src/cli/input/*.c ../src/cli/base/*.c)
target_sources(fuzz_input PRIVATE ${input_sources})
target_include_directories(fuzz_input PRIVATE ../src/cli)
require_input_libraries(fuzz_input)
