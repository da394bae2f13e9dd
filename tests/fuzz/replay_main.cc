// usage: replay_seeds TARGET FILE...
// Gives the target each file, without libFuzzer.

#include <fstream>
#include <iostream>
#include <iterator>
#include <span>
#include <string>

#include "tests/fuzz/fuzz.h"

int main(int argc, char** argv) {
  gradsync::Require(argc > 2);
  const auto fuzz = gradsync::FuzzTarget::All().at(argv[1]);
  for (const char* path : std::span(argv + 2, argc - 2)) {
    std::cerr << path << "\n";
    std::ifstream file(path, std::ios::binary);
    gradsync::Require(file.is_open());
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    fuzz(gradsync::Input(bytes));
  }
}
