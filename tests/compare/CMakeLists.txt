gradsync_test(compare_test SOURCES compare_test.cc lab_test.cc DEPS gradsync_compare)
