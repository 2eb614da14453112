# The .deb that `cpack` builds. It needs dpkg-dev and file.
set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The seen authors")
set(CPACK_PACKAGE_DESCRIPTION "Tells many workers, atomically, whether any of them has met an item
before. Holds the seen command, the C library with its header, and an
optional Redis module.")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
    GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/layout.cmake)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION utils)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "redis-server, libssl-dev, libsqlite3-dev")
# CPack could write this, but would take the module for a library with no soname.
set(shlibs ${CMAKE_CURRENT_BINARY_DIR}/shlibs)
file(WRITE ${shlibs} "libseen ${PROJECT_VERSION_MAJOR} seen (>= ${PROJECT_VERSION})\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_LIST_DIR}/triggers
    ${CMAKE_CURRENT_LIST_DIR}/postinst ${shlibs})
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
