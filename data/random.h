#ifndef GRADSYNC_DATA_RANDOM_H_
#define GRADSYNC_DATA_RANDOM_H_

#include <cstdint>
#include <span>
#include <utility>

namespace gradsync {

// SplitMix64. Hosts must agree on the data and its order, and the standard library's
// distributions and std::shuffle differ between implementations.
class Random {
 public:
  // The streams of one seed are unrelated to each other.
  Random(uint64_t seed, uint64_t stream) : state_(Mix(Mix(seed) + stream)) {}

  uint64_t Next() { return Mix(state_ += 0x9E3779B97F4A7C15); }

  // In [0, bound). The bias, bound / 2^64, is far too small to matter.
  int64_t Below(int64_t bound) { return Next() % bound; }

  // Fisher and Yates' shuffle.
  template <typename T>
  void Shuffle(std::span<T> values) {
    for (int64_t i = std::ssize(values) - 1; i > 0; --i) std::swap(values[i], values[Below(i + 1)]);
  }

 private:
  static uint64_t Mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
  }

  uint64_t state_;
};

}  // namespace gradsync

#endif  // GRADSYNC_DATA_RANDOM_H_
