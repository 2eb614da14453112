# Run by cpack on the staged files, where Debian's layout differs from the usual one.
set(share "${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX}/share")
if(EXISTS "${share}/man/man1/seen.1")
  execute_process(COMMAND gzip -9n "${share}/man/man1/seen.1" COMMAND_ERROR_IS_FATAL ANY)
  file(RENAME "${share}/zsh/site-functions" "${share}/zsh/vendor-completions")
endif()

# Only the package has the services, since they name /usr/bin/seen.
set(root "${CPACK_TEMPORARY_DIRECTORY}")
set(readable FILE_PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
set(CMAKE_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS ${CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS})
file(GLOB units "${CMAKE_CURRENT_LIST_DIR}/*.service")
file(COPY ${units} DESTINATION "${root}/lib/systemd/system" ${readable})
file(COPY "${CMAKE_CURRENT_LIST_DIR}/sysusers.d" DESTINATION "${root}/usr/lib"
     NO_SOURCE_PERMISSIONS ${readable})
