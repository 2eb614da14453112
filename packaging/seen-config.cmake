# Defines seen::seen, the shared library. Where OpenSSL's and SQLite's development files are, it also defines
# seen::static; find_package(seen REQUIRED COMPONENTS static) insists on that.

# Found through /lib, a link to /usr/lib, the header would be looked for in /include.
get_filename_component(seen_folder "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
include("${seen_folder}/seen-shared.cmake")

find_package(OpenSSL QUIET)
find_package(SQLite3 QUIET)
find_package(Threads QUIET)
if(TARGET OpenSSL::SSL AND TARGET SQLite::SQLite3 AND TARGET Threads::Threads)
  include("${seen_folder}/seen-static.cmake")
endif()

foreach(seen_component IN LISTS seen_FIND_COMPONENTS)
  if(TARGET seen::${seen_component})
    set(seen_${seen_component}_FOUND TRUE)
  elseif(seen_FIND_REQUIRED_${seen_component})
    set(seen_FOUND FALSE)
    set(seen_NOT_FOUND_MESSAGE "There is no seen::${seen_component}. The one component is \
'static', which needs OpenSSL's and SQLite's development files (Debian: libssl-dev, libsqlite3-dev).")
  endif()
endforeach()
unset(seen_component)
unset(seen_folder)
