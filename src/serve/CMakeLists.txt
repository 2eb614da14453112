find_path(UV_INCLUDE_DIR uv.h)
find_library(UV_LIBRARY uv)
if(NOT UV_INCLUDE_DIR OR NOT UV_LIBRARY)
  message(FATAL_ERROR "libuv is missing: install it (Debian: libuv1-dev)")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)

add_library(seen_serve STATIC ${sources})
target_include_directories(seen_serve PRIVATE . ${UV_INCLUDE_DIR} PUBLIC include)
target_link_libraries(seen_serve PRIVATE seen_static ${UV_LIBRARY} OpenSSL::Crypto)
