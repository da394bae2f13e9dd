#ifndef GRADSYNC_PREDICT_CLOCK_H_
#define GRADSYNC_PREDICT_CLOCK_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <new>
#include <queue>
#include <type_traits>
#include <vector>

namespace gradsync::predict {

// Simulated time, in seconds. Actions that are due at once run in the order in which they were
// scheduled, so a simulation repeats exactly.
class Clock {
 public:
  double now() const { return now_; }

  // A simulation has millions of actions, so each is stored inline, without an allocation.
  template <typename Action>
  void At(double time, const Action& action) {
    static_assert(std::is_trivially_copyable_v<Action> && sizeof(Action) <= sizeof(Captures));
    if (free_.empty()) {
      free_.push_back(static_cast<uint32_t>(actions_.size()));
      actions_.emplace_back();
    }
    Stored& stored = actions_[free_.back()];
    new (&stored.captures) Action(action);
    stored.run = [](const Captures& captures) {
      (*std::launder(reinterpret_cast<const Action*>(&captures)))();
    };
    due_.push({time, ++scheduled_, free_.back()});
    free_.pop_back();
  }

  // Runs actions until none is left.
  void Run() {
    while (!due_.empty()) {
      const Event event = due_.top();
      due_.pop();
      const Stored stored = actions_[event.action];
      free_.push_back(event.action);
      now_ = event.time;
      stored.run(stored.captures);
    }
  }

 private:
  struct alignas(double) Captures {
    std::array<std::byte, 56> bytes;
  };
  struct Stored {
    void (*run)(const Captures&);
    Captures captures;
  };
  struct Event {
    double time;
    uint32_t order;
    uint32_t action;

    // The later event is the lesser, because a priority queue pops its greatest.
    bool operator<(const Event& other) const {
      return time != other.time ? time > other.time : order > other.order;
    }
  };

  double now_ = 0;
  uint32_t scheduled_ = 0;
  std::priority_queue<Event> due_;
  std::vector<Stored> actions_;
  std::vector<uint32_t> free_;
};

}  // namespace gradsync::predict

#endif  // GRADSYNC_PREDICT_CLOCK_H_
