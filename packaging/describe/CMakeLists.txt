# The man page and the completions. Each is the output of seen_describe, followed by an ending.* file.

# The tables point at the commands' code, so this links all of the command but its main().
get_target_property(command_libraries seen LINK_LIBRARIES)
add_executable(seen_describe main.c man.c completions.c
               "$<FILTER:$<TARGET_OBJECTS:seen>,EXCLUDE,/main\\.c\\.o$>")
add_dependencies(seen_describe seen)
target_include_directories(seen_describe PRIVATE ${PROJECT_SOURCE_DIR}/src/cli)
target_compile_definitions(seen_describe PRIVATE SEEN_DESCRIPTION="${PROJECT_DESCRIPTION}")
target_link_libraries(seen_describe PRIVATE ${command_libraries})

add_custom_command(OUTPUT help.txt COMMAND seen --help > help.txt DEPENDS seen VERBATIM)

function(describe format output folder)
  set(ending ${CMAKE_CURRENT_SOURCE_DIR}/ending.${format})
  add_custom_command(OUTPUT ${output}
                     COMMAND seen_describe ${format} < help.txt > ${output}
                     COMMAND cat ${ending} >> ${output}
                     DEPENDS seen_describe help.txt ${ending} VERBATIM)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${output} DESTINATION ${folder})
endfunction()

describe(man seen.1 ${CMAKE_INSTALL_MANDIR}/man1)
describe(bash seen.bash ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
describe(zsh _seen ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)

# A sanitized program may not start where addresses are random, which must not fail a build.
if(NOT SEEN_SANITIZE)
  add_custom_target(seen_descriptions ALL DEPENDS seen.1 seen.bash _seen)
endif()
