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

foreach(folder unit library faults lifetime mirror queue release)
  file(GLOB programs CONFIGURE_DEPENDS ${folder}/test_*.c)
  foreach(source ${programs})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${folder}_${name} ${source})
    target_link_libraries(${folder}_${name} PRIVATE test_support)
    set_target_properties(${folder}_${name} PROPERTIES OUTPUT_NAME ${name}
                          RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  endforeach()
endforeach()

target_link_options(faults_test_growing_pool PRIVATE
                    LINKER:--wrap=sn_client_run,--wrap=sn_upkeep_start)
target_link_options(mirror_test_shared_handle PRIVATE
                    LINKER:--wrap=sn_log_policy_for,--wrap=sn_upkeep_start)
target_link_options(library_test_out_of_memory PRIVATE
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup)
target_link_options(unit_test_table PRIVATE LINKER:--wrap=sn_allocate,--wrap=calloc,--wrap=mmap64)
target_link_options(library_test_wall_clock PRIVATE
                    LINKER:--wrap=clock_gettime,--wrap=getaddrinfo,--wrap=fstat,--wrap=fstat64)
target_link_options(queue_test_week PRIVATE
                    LINKER:--wrap=clock_gettime,--wrap=sn_random,--wrap=sn_script_digest)

add_executable(driver driver/driver.c driver/queue_verbs.c)
target_include_directories(driver PRIVATE ../src ${XXHASH_INCLUDE_DIR})
target_link_libraries(driver PRIVATE seen_static)
target_link_options(driver PRIVATE LINKER:--wrap=sn_log_policy_for,--wrap=sn_upkeep_start)

add_executable(log_driver mirror/log_driver.c)
target_link_libraries(log_driver PRIVATE test_support)

file(GLOB history_rules CONFIGURE_DEPENDS history/*_rule.c)
add_executable(history_checker history/checker.c ${history_rules})
add_executable(history_worker history/worker.c history/tasks.c history/checkpoints.c)
target_link_options(history_worker PRIVATE
                    LINKER:--wrap=sn_log_policy_for,--wrap=sn_log_announce,--wrap=sn_upkeep_start)
target_include_directories(history_worker PRIVATE ../src ${XXHASH_INCLUDE_DIR})
foreach(name checker worker)
  target_link_libraries(history_${name} PRIVATE seen_static)
  set_target_properties(history_${name} PROPERTIES OUTPUT_NAME ${name}
                        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/history)
endforeach()

file(GLOB simulation_sources CONFIGURE_DEPENDS mirror/simulation/*.c)
add_executable(simulation ${simulation_sources})
target_link_libraries(simulation PRIVATE test_support)
set_target_properties(simulation PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mirror)
foreach(name clock_gettime pthread_create pthread_join pthread_mutex_lock pthread_cond_wait
             pthread_cond_timedwait pthread_cond_signal pthread_cond_broadcast
             sn_sleep_us sn_random sn_client_epoch sn_place_path sn_log_policy_for)
  target_link_options(simulation PRIVATE LINKER:--wrap=${name})
endforeach()

# test_install.py builds this as a user would. Here it only gets the warnings and the lint.
add_library(release_consumer OBJECT release/consumer/main.c)
target_link_libraries(release_consumer PRIVATE seen_static)

# Linked to the file and not to the target, which would bring today's header with it.
foreach(release first 1.1)
  set(program release_${release}_program)
  add_executable(${program} release/${release}/program.c)
  add_dependencies(${program} seen_shared)
  target_link_libraries(${program} PRIVATE $<TARGET_LINKER_FILE:seen_shared> Threads::Threads)
  set_target_properties(${program} PROPERTIES OUTPUT_NAME ${release}_program
                        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/release
                        BUILD_RPATH $<TARGET_FILE_DIR:seen_shared>)
endforeach()
