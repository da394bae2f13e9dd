gradsync_test(data_test SOURCES *_test.cc EXCEPT fashion_mnist_test.cc DEPS gradsync_data)
gradsync_test(fashion_mnist_test SOURCES fashion_mnist_test.cc DEPS gradsync_data LABEL system)
