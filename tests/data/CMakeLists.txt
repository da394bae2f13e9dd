gradsync_test(data_test SOURCES safetensors_test.cc images/*_test.cc
  EXCEPT images/fashion_mnist_test.cc DEPS gradsync_data)
gradsync_test(graph_test SOURCES workload_data_test.cc graph/*_test.cc DEPS gradsync_data)
gradsync_test(fashion_mnist_test SOURCES images/fashion_mnist_test.cc
  DEPS gradsync_data LABEL system)
