cmake_minimum_required(VERSION 3.25)
project(retain_cpp_example LANGUAGES CXX)

find_package(retain 0.1 REQUIRED COMPONENTS core model)
enable_testing()

add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE retain::model)
target_compile_definitions(generate PRIVATE BUNDLED_MODEL="${retain_MODELS_DIR}/austen")
add_test(NAME generate COMMAND generate)
set_tests_properties(generate PROPERTIES
  PASS_REGULAR_EXPRESSION "^It is a truth.* [a-z]+ [a-z]+ [a-z]+" FAIL_REGULAR_EXPRESSION "error: ")

add_executable(chat chat.cpp)
target_link_libraries(chat PRIVATE retain::model)

find_package(Eigen3 3.4 QUIET NO_MODULE)
if(Eigen3_FOUND)
  add_executable(with_eigen with_eigen.cpp)
  target_link_libraries(with_eigen PRIVATE retain::core Eigen3::Eigen)
  add_test(NAME with_eigen COMMAND with_eigen)
endif()
