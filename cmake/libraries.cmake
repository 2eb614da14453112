# Links a target to a library, or names the Debian package to install.
function(require_library target name header package)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY ${name})
  if(NOT ${name}_INCLUDE_DIR OR NOT ${name}_LIBRARY)
    message(FATAL_ERROR "lib${name} is missing: install it (Debian: ${package})")
  endif()
  target_include_directories(${target} SYSTEM PRIVATE ${${name}_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE ${${name}_LIBRARY})
endfunction()

# The compression libraries that src/cli/input/formats.c unpacks input with.
function(require_input_libraries target)
  require_library(${target} z zlib.h zlib1g-dev)
  require_library(${target} bz2 bzlib.h libbz2-dev)
  require_library(${target} lzma lzma.h liblzma-dev)
  require_library(${target} zstd zstd.h libzstd-dev)
endfunction()
