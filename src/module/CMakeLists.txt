add_library(seen_module MODULE module.c call.c ../core/format.c ../core/hash.c ../core/infohash.c
            ../core/percent.c ../core/kernel.c)
target_include_directories(seen_module PRIVATE .. ../../include ${XXHASH_INCLUDE_DIR})
set_target_properties(seen_module PROPERTIES PREFIX "" OUTPUT_NAME seen-module
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# The server is not built with sanitizers, so it could not load their run-time.
if(SEEN_SANITIZE)
  target_compile_options(seen_module PRIVATE -fno-sanitize=all)
  target_link_options(seen_module PRIVATE -fno-sanitize=all)
endif()
