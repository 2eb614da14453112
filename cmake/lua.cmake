# Writes a header with the text of each Lua script in `folder` as a C string, named NAME_lua.
#
# Redis has no `require`. So a script's text starts with a function of that name, which has the code
# of each module that the script may require, and runs it once. A module from another folder is given
# by its path from `folder`.
function(embed_lua header folder)
  cmake_parse_arguments(PARSE_ARGV 2 "" "" "" "MODULES")
  set(start "local loaded = {}\nlocal require\nlocal function run_module(name)\n")
  foreach(module ${_MODULES})
    file(READ ${folder}/${module}.lua text)
    get_filename_component(name ${module} NAME)
    string(APPEND start "if name == '${name}' then\n${text}end\n")
  endforeach()
  string(APPEND start [[
end
function require(name)
  loaded[name] = loaded[name] or run_module(name)
  return loaded[name]
end
]])

  file(GLOB files CONFIGURE_DEPENDS ${folder}/*.lua)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(code "/* Written by cmake/lua.cmake. */\n")
  foreach(file ${files})
    get_filename_component(name ${file} NAME_WE)
    if(NOT name IN_LIST _MODULES)
      file(READ ${file} text)
      string(REGEX REPLACE "\n *--[^\n]*" "" text "${start}${text}") # comments need not be sent
      string(REGEX REPLACE "([\\\"])" "\\\\\\1" text "${text}")
      string(REPLACE "\n" "\\n\"\n\"" text "${text}")
      string(APPEND code "static const char ${name}_lua[] =\n\"${text}\";\n")
    endif()
  endforeach()
  file(WRITE ${header}.new "${code}")
  configure_file(${header}.new ${header} COPYONLY) # which leaves an unchanged header's time alone
endfunction()
