gradsync_test(cli_test SOURCES *_test.cc DEPS gradsync_cli)
