add_executable(crawler crawler.c)
target_link_libraries(crawler PRIVATE seen::seen)
