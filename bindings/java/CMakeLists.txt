# seen.jar, with the native library inside, its POM and its Javadoc, in java/ of the build folder.
find_package(Java 11 REQUIRED COMPONENTS Development)
file(GLOB sources CONFIGURE_DEPENDS seen/*.java)
set(out ${PROJECT_BINARY_DIR}/java)
set(work ${CMAKE_CURRENT_BINARY_DIR})

# FindJNI of CMake 3.16 wants AWT, which a headless JDK lacks.
get_filename_component(javac ${Java_JAVAC_EXECUTABLE} REALPATH)
get_filename_component(jdk ${javac}/../.. ABSOLUTE)

add_library(seen_jni MODULE native.c ../common/library.c)
target_include_directories(seen_jni PRIVATE ../common)
target_include_directories(seen_jni SYSTEM PRIVATE ${jdk}/include ${jdk}/include/linux)
target_link_libraries(seen_jni PRIVATE seen::static)
target_link_options(seen_jni PRIVATE LINKER:--exclude-libs,ALL)

# As Java's os.arch.
string(REPLACE x86_64 amd64 arch ${CMAKE_SYSTEM_PROCESSOR})
configure_file(pom.xml.in ${out}/pom.xml @ONLY)
if(SEEN_WERROR)
  set(werror -Werror)
endif()
add_custom_command(
  OUTPUT ${out}/seen.jar
  DEPENDS ${sources} seen_jni ${out}/pom.xml manifest.txt
  COMMAND ${CMAKE_COMMAND} -E remove_directory ${work}/classes
  COMMAND ${Java_JAVAC_EXECUTABLE} --release 11 -encoding UTF-8 -g -Xlint:all
          -Xdoclint:all/protected ${werror} -d ${work}/classes ${sources}
  COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:seen_jni> ${work}/classes/seen/linux-${arch}.so
  COMMAND ${CMAKE_COMMAND} -E copy ${out}/pom.xml ${work}/classes/META-INF/maven/seen/seen/pom.xml
  COMMAND ${CMAKE_COMMAND} -E copy ${PROJECT_SOURCE_DIR}/LICENSE ${work}/classes/META-INF/LICENSE
  COMMAND ${Java_JAR_EXECUTABLE} cfm ${out}/seen.jar ${CMAKE_CURRENT_SOURCE_DIR}/manifest.txt
          -C ${work}/classes .
  VERBATIM)
add_custom_command(
  OUTPUT ${out}/seen-javadoc.jar
  DEPENDS ${sources}
  COMMAND ${CMAKE_COMMAND} -E remove_directory ${work}/javadoc
  COMMAND ${Java_JAVADOC_EXECUTABLE} -quiet --release 11 -encoding UTF-8 -d ${work}/javadoc
          ${sources}
  COMMAND ${Java_JAR_EXECUTABLE} cf ${out}/seen-javadoc.jar -C ${work}/javadoc .
  VERBATIM)
add_custom_target(seen_java ALL DEPENDS ${out}/seen.jar ${out}/seen-javadoc.jar)
