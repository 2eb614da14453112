# The package, laid out in python/ of the build folder. setup.py takes the extension from there.
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

# An extension needs only the headers, and CMake's own search fails for a Python newer than it is.
execute_process(
  COMMAND ${Python3_EXECUTABLE} -c "import sysconfig; print(sysconfig.get_path('include'))"
  OUTPUT_VARIABLE python_headers OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT EXISTS "${python_headers}/Python.h")
  message(FATAL_ERROR "Python.h is missing: install Python's headers (Debian: python3-dev)")
endif()

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(seen_python MODULE ${sources} ../common/library.c)
target_include_directories(seen_python PRIVATE ../common)
target_include_directories(seen_python SYSTEM PRIVATE ${python_headers})
target_compile_definitions(seen_python PRIVATE Py_LIMITED_API=0x030A0000)
target_link_libraries(seen_python PRIVATE seen::static)
target_link_options(seen_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(seen_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/seen)

file(GLOB_RECURSE modules RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS seen/*.py)
foreach(module ${modules})
  configure_file(${module} ${PROJECT_BINARY_DIR}/python/${module} COPYONLY)
endforeach()
