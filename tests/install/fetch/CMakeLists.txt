# A project in C alone, which takes retain from -DURL=... and builds an example with it.
cmake_minimum_required(VERSION 3.25)
project(fetch LANGUAGES C)
enable_testing()

include(FetchContent)
FetchContent_Declare(retain GIT_REPOSITORY ${URL} GIT_TAG main)
FetchContent_MakeAvailable(retain)

get_directory_property(folders DIRECTORY ${retain_SOURCE_DIR} SUBDIRECTORIES)
if(folders OR NOT TARGET retain::model OR NOT EXISTS ${retain_MODELS_DIR}/austen)
  message(FATAL_ERROR "retain should add its libraries and its model, and no tests or tools: ${folders}")
endif()

add_executable(frames ../c/frames.c)
target_link_libraries(frames PRIVATE retain::core m)
add_test(NAME frames COMMAND frames)
