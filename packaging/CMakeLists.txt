# What `cmake --install` installs.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/seen)
set_target_properties(seen_shared PROPERTIES EXPORT_NAME seen)
set_target_properties(seen_static PROPERTIES EXPORT_NAME static)
foreach(kind shared static)
  install(TARGETS seen_${kind} EXPORT seen-${kind} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT seen-${kind} NAMESPACE seen:: DESTINATION ${package_dir})
endforeach()
install(FILES ../include/seen.h TYPE INCLUDE)
install(DIRECTORY ../docs/ TYPE DOC)
install(FILES ../CHANGELOG.md TYPE DOC)
install(FILES ../LICENSE TYPE DOC RENAME copyright)

write_basic_package_version_file(seen-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES seen-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/seen-config-version.cmake
        DESTINATION ${package_dir})

# Relative, so that the installed tree can move.
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(seen.pc.in seen.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/seen.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(SEEN_PROGRAMS)
  install(TARGETS seen)
  install(FILES alerts.yml DESTINATION ${CMAKE_INSTALL_DATADIR}/seen)
  # Redis refuses a module with no execute bit, and on Debian CMake gives libraries none.
  install(TARGETS seen_module LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/seen
          PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE
                      WORLD_READ WORLD_EXECUTE)
  if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
    message(STATUS "No man page or completions: they need CMAKE_CROSSCOMPILING_EMULATOR")
  else()
    add_subdirectory(describe)
  endif()
  include(debian/package.cmake)
endif()
