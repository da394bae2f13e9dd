gradsync_test(cli_test
  SOURCES cli_test.cc config_file_test.cc graph_flags_test.cc job_settings_test.cc predict_test.cc
  DEPS gradsync_cli)
