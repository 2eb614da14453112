# pytest runs what is built here: see conftest.py.
find_library(CMOCKA_LIBRARY cmocka)
find_path(CMOCKA_INCLUDE_DIR cmocka.h)
if(NOT CMOCKA_LIBRARY OR NOT CMOCKA_INCLUDE_DIR)
  message(FATAL_ERROR "cmocka is missing (Debian: libcmocka-dev)")
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC . ../src ${XXHASH_INCLUDE_DIR} ${CMOCKA_INCLUDE_DIR})
target_compile_definitions(test_support PUBLIC SEEN_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(test_support PUBLIC seen_static ${CMOCKA_LIBRARY} Threads::Threads m)

foreach(folder unit library lifetime release)
  file(GLOB programs CONFIGURE_DEPENDS ${folder}/test_*.c)
  foreach(source ${programs})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${folder}_${name} ${source})
    target_link_libraries(${folder}_${name} PRIVATE test_support)
    set_target_properties(${folder}_${name} PROPERTIES OUTPUT_NAME ${name}
                          RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  endforeach()
endforeach()

target_link_options(library_test_out_of_memory PRIVATE
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup)

add_executable(driver driver/driver.c)
target_include_directories(driver PRIVATE ../src ${XXHASH_INCLUDE_DIR})
target_link_libraries(driver PRIVATE seen_static)

# test_install.py builds this as a user would. Here it only gets the warnings and the lint.
add_library(release_consumer OBJECT release/consumer/main.c)
target_link_libraries(release_consumer PRIVATE seen_static)
