# The parts of the installed package that the examples leave out.
cmake_minimum_required(VERSION 3.25)
project(components LANGUAGES CXX)

find_package(retain QUIET COMPONENTS core nothing)
if(retain_FOUND)
  message(FATAL_ERROR "a component that does not exist was found")
endif()
find_package(retain REQUIRED)
find_package(retain REQUIRED COMPONENTS model check cuda)

add_executable(check check.cpp)
target_link_libraries(check PRIVATE retain::check retain::cuda)
enable_testing()
add_test(NAME check COMMAND check)

if(TARGET retain::hub)
  add_executable(pull pull.cpp)
  target_link_libraries(pull PRIVATE retain::hub)
  add_test(NAME pull COMMAND pull)
endif()
