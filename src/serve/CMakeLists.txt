file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)

add_library(seen_serve STATIC ${sources})
target_include_directories(seen_serve PRIVATE . ${XXHASH_INCLUDE_DIR} PUBLIC include)
target_link_libraries(seen_serve PRIVATE seen_static OpenSSL::Crypto m)
require_library(seen_serve uv uv.h libuv1-dev)
