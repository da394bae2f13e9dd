#include "cli/program.h"

int main(int argc, char** argv) { return gradsync::Main(argc, argv, /*make_trainer=*/nullptr); }
