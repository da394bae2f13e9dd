if(NOT GRADSYNC_SANITIZER)
  gradsync_test(job_test SOURCES *_test.cc DEPS gradsync_cli)
  target_compile_definitions(job_test PRIVATE FLAGS_PAGE="${PROJECT_SOURCE_DIR}/docs/flags.md")
endif()
