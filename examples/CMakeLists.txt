add_executable(worker c/worker.c)
target_link_libraries(worker PRIVATE seen::seen)
