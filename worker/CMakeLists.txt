add_subdirectory(data)

gradsync_library(worker
  SOURCES bench.cc job_options.cc lr_schedule.cc rank.cc step_loop.cc test_pattern.cc train.cc
  DEPS gradsync_data gradsync_runtime)
