# What a user of an installed small build writes.
cmake_minimum_required(VERSION 3.25)
project(retain_small_test LANGUAGES C)

find_package(retain 0.1 REQUIRED)
add_executable(exchange exchange.c ${MODEL})
target_link_libraries(exchange PRIVATE retain::model)
