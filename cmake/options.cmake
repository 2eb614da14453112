# What a build of seen itself can choose.
option(SEEN_PROGRAMS "Build the command, the Redis module and the examples" ON)
option(SEEN_PYTHON "Build the Python package (needs Python's headers)" OFF)
option(SEEN_JAVA "Build the Java library (needs a JDK)" OFF)
option(SEEN_TESTS "Build the tests and both of those (needs cmocka)" OFF)
option(SEEN_BENCH "Build the benchmark (needs hiredis and libbloom)" OFF)
option(SEEN_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
option(SEEN_WERROR "Treat warnings as errors" OFF)
set(SEEN_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(SEEN_WERROR)
  add_compile_options(-Werror)
endif()
if(SEEN_SANITIZE)
  add_compile_options(-fsanitize=${SEEN_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g1 -O2)
  add_link_options(-fsanitize=${SEEN_SANITIZE})
endif()
