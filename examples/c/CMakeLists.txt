cmake_minimum_required(VERSION 3.25)
project(retain_c_example LANGUAGES C)

find_package(retain 0.1 REQUIRED COMPONENTS core model)

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE retain::model)
target_compile_definitions(generate PRIVATE BUNDLED_MODEL="${retain_MODELS_DIR}/austen")

add_executable(frames frames.c)
target_link_libraries(frames PRIVATE retain::core m)

enable_testing()
add_test(NAME generate COMMAND generate)
set_tests_properties(generate PROPERTIES
  PASS_REGULAR_EXPRESSION "^It is a truth.* [a-z]+ [a-z]+ [a-z]+" FAIL_REGULAR_EXPRESSION "retain_")
add_test(NAME frames COMMAND frames)
