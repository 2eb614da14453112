find_package(PkgConfig REQUIRED)
pkg_check_modules(HIREDIS REQUIRED IMPORTED_TARGET hiredis)
pkg_check_modules(MARIADB QUIET IMPORTED_TARGET libmariadb)
find_library(BLOOM_LIBRARY bloom)
if(NOT BLOOM_LIBRARY)
  message(FATAL_ERROR "libbloom is missing: install it (Debian: libbloom-dev)")
endif()

add_executable(seen-bench driver/main.c driver/items.c driver/timing.c driver/libseen.c
               driver/libbloom.c driver/redis.c driver/touch.c driver/relay.c)
set_target_properties(seen-bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(seen-bench PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(seen-bench PRIVATE seen::seen PkgConfig::HIREDIS ${BLOOM_LIBRARY}
                      Threads::Threads m)
if(MARIADB_FOUND)
  target_sources(seen-bench PRIVATE driver/mariadb.c)
  target_compile_definitions(seen-bench PRIVATE HAVE_MARIADB)
  target_link_libraries(seen-bench PRIVATE PkgConfig::MARIADB)
endif()

add_executable(seen-bench-queue queue/seen.c)
set_target_properties(seen-bench-queue PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(seen-bench-queue PRIVATE seen::seen)
