gradsync_test(models_test SOURCES *_test.cc DEPS gradsync_models)

add_executable(print_logits print_logits.cc)
target_link_libraries(print_logits PRIVATE gradsync_models torch)
target_compile_definitions(print_logits PRIVATE AT_PER_OPERATOR_HEADERS)
target_compile_options(print_logits PRIVATE -O0)
add_dependencies(tests print_logits)
