# A user's project, in C++. It takes seen from SEEN_SOURCE if that is set, or else as installed.
cmake_minimum_required(VERSION 3.16)
project(consumer CXX)

if(SEEN_SOURCE)
  add_subdirectory(${SEEN_SOURCE} seen)
else()
  find_package(seen 1.0 REQUIRED)
endif()

set_source_files_properties(main.c PROPERTIES LANGUAGE CXX)
add_executable(with_shared main.c)
target_link_libraries(with_shared PRIVATE seen::seen)
add_executable(with_static main.c)
target_link_libraries(with_static PRIVATE seen::static)
