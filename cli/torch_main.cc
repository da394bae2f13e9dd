#include "cli/program.h"
#include "models/torch_workload.h"

int main(int argc, char** argv) { return gradsync::Main(argc, argv, gradsync::MakeTorchWorkload); }
