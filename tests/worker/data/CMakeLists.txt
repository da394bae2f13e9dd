gradsync_test(data_test SOURCES dataset_test.cc loader_test.cc DEPS gradsync_data)
gradsync_test(fashion_mnist_test SOURCES fashion_mnist_test.cc DEPS gradsync_data LABEL system)
