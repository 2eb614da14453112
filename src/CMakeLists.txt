file(GLOB_RECURSE sources CONFIGURE_DEPENDS
     util/*.c core/*.c address/*.c client/*.c place/*.c store/*.c set/*.c queue/*.c api/*.c)

include(../cmake/lua.cmake)
set(modules partition upkeep format index entry entries)
embed_lua(${CMAKE_CURRENT_BINARY_DIR}/lua/lua_scripts.h ${CMAKE_CURRENT_SOURCE_DIR}/queue/redis/lua
          MODULES ${modules} actions due drop offer_known)
list(TRANSFORM modules PREPEND ../../redis/lua/ OUTPUT_VARIABLE shared_modules)
embed_lua(${CMAKE_CURRENT_BINARY_DIR}/lua/migration_scripts.h
          ${CMAKE_CURRENT_SOURCE_DIR}/queue/migration/lua
          MODULES ${shared_modules} old)

add_library(seen_objects OBJECT ${sources})
target_include_directories(seen_objects PRIVATE . ../include ${XXHASH_INCLUDE_DIR}
                           ${CMAKE_CURRENT_BINARY_DIR}/lua)
target_compile_definitions(seen_objects PRIVATE SEEN_VERSION="${PROJECT_VERSION}")
# Sizing must round alike on every CPU, or equal parameters would give filters that cannot merge.
target_compile_options(seen_objects PRIVATE -ffp-contract=off)
# Calls run on their callers' threads, and seen.h asks for a small stack.
if(NOT SEEN_SANITIZE)
  target_compile_options(seen_objects PRIVATE -Wframe-larger-than=81920)
endif()
target_link_libraries(seen_objects PRIVATE OpenSSL::SSL SQLite::SQLite3)

add_library(seen_shared SHARED $<TARGET_OBJECTS:seen_objects>)
add_library(seen_static STATIC $<TARGET_OBJECTS:seen_objects>)
foreach(library seen_shared seen_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME seen
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                        ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE OpenSSL::SSL SQLite::SQLite3 Threads::Threads m)
endforeach()

set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(seen_shared PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})
target_link_options(seen_shared PRIVATE "LINKER:--version-script=${exports}")
add_library(seen::seen ALIAS seen_shared)
add_library(seen::static ALIAS seen_static)
