# Run by cpack on the staged files, where Debian's layout differs from the usual one.
set(share "${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX}/share")
if(EXISTS "${share}/man/man1/seen.1")
  execute_process(COMMAND gzip -9n "${share}/man/man1/seen.1" COMMAND_ERROR_IS_FATAL ANY)
  file(RENAME "${share}/zsh/site-functions" "${share}/zsh/vendor-completions")
endif()
