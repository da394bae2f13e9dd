// What the coordinator does with any messages, closed streams and pauses, in any order.

#include <array>
#include <optional>
#include <set>
#include <string>

#include "base/version.h"
#include "control/job_state.h"
#include "tests/fuzz/fuzz.h"

namespace gradsync::coordinator_fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr int kStreams = 8;
constexpr absl::Duration kTimeout = absl::Seconds(4);

// Mostly from few values, so that the members' messages refer to each other.
int64_t ChooseNumber(Input& input) {
  const int small = input.Choose(8);
  return small < 7 ? small : input.Number(8);
}

std::string ChooseText(Input& input) {
  const std::array<std::string_view, 4> texts = {"", "a", "b", Version()};
  return std::string(texts[input.Choose(texts.size())]);
}

void Fill(Message& message, Input& input);

// Goes by reflection, so that a new field or message is fuzzed with no change here.
void AddValue(Message& message, const FieldDescriptor* field, Input& input) {
  using Fields = google::protobuf::Reflection;
  const Fields& fields = *message.GetReflection();
  const auto put = [&](auto set, auto add, auto value) {
    (fields.*(field->is_repeated() ? add : set))(&message, field, value);
  };
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return put(&Fields::SetInt32, &Fields::AddInt32, ChooseNumber(input));
    case FieldDescriptor::CPPTYPE_INT64:
      return put(&Fields::SetInt64, &Fields::AddInt64, ChooseNumber(input));
    case FieldDescriptor::CPPTYPE_UINT32:
      return put(&Fields::SetUInt32, &Fields::AddUInt32, ChooseNumber(input));
    case FieldDescriptor::CPPTYPE_UINT64:
      return put(&Fields::SetUInt64, &Fields::AddUInt64, ChooseNumber(input));
    case FieldDescriptor::CPPTYPE_ENUM:
      return put(&Fields::SetEnumValue, &Fields::AddEnumValue, ChooseNumber(input));
    case FieldDescriptor::CPPTYPE_BOOL:
      return put(&Fields::SetBool, &Fields::AddBool, input.Choose(2) == 1);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return put(&Fields::SetFloat, &Fields::AddFloat, ChooseNumber(input));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return put(&Fields::SetDouble, &Fields::AddDouble, ChooseNumber(input));
    case FieldDescriptor::CPPTYPE_STRING:
      if (field->is_repeated()) return fields.AddString(&message, field, ChooseText(input));
      return fields.SetString(&message, field, ChooseText(input));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      if (field->is_repeated()) return Fill(*fields.AddMessage(&message, field), input);
      return Fill(*fields.MutableMessage(&message, field), input);
  }
}

// Takes fields, counted from 1, each with its value, up to a 0.
void Fill(Message& message, Input& input) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  while (const int field = input.Choose(type.field_count() + 1)) {
    AddValue(message, type.field(field - 1), input);
  }
}

class CheckedJob final : private JobState::Output {
 public:
  explicit CheckedJob(const JobShape& shape) : shape_(shape), state_(shape, *this) {
    for (JobState::Connection& stream : streams_) stream = connections_++;
  }

  void Step(Input& input) {
    enum Kind { kSay, kHello, kPause, kClose, kStop, kKinds };
    const int kind = input.Choose(kKinds);
    const int stream = input.Choose(kStreams);
    v1::ToCoordinator message;
    if (kind == kSay) {
      Fill(message, input);
    } else if (kind == kHello) {
      message.mutable_hello()->set_version(Version());
      Fill(*message.mutable_hello(), input);
    }
    if (kind == kSay || kind == kHello) state_.Receive(streams_[stream], message);
    if (kind == kPause) state_.Advance(kTimeout / 16 * (1 + stream));
    if (kind == kClose) Close(streams_[stream]);
    if (kind == kStop) state_.Stop(absl::CancelledError("stopped"));

    Require(state_.members_connected() <= shape_.workers + shape_.servers);
    Require(std::ssize(state_.ServerExits()) <= shape_.servers);
    if (outcome_) Require(state_.outcome() == outcome_);
    outcome_ = state_.outcome();
  }

  // Whatever came before, silence ends a job, and all who are still there are told.
  void FallSilent() {
    for (int i = 0; i < 100 && !state_.outcome(); ++i) state_.Advance(kTimeout / 4);
    Require(state_.outcome().has_value());
    Require(state_.outcome()->ok() || !state_.outcome()->message().empty());
    for (const JobState::Connection member : welcomed_) Require(told_the_end_.contains(member));
  }

 private:
  void Close(JobState::Connection& stream) {
    welcomed_.erase(stream);
    state_.Closed(stream);
    stream = connections_++;
  }

  void Send(JobState::Connection to, const v1::FromCoordinator& message) override {
    if (message.has_welcome()) Require(welcomed_.insert(to).second);
    Require(welcomed_.contains(to));
    if (message.has_end()) Require(told_the_end_.insert(to).second);
  }

  void Refuse(JobState::Connection connection, const absl::Status& reason) override {
    Require(!reason.ok() && !welcomed_.contains(connection));
  }

  void Warn(const std::string& message) override { Require(!message.empty()); }

  const JobShape shape_;
  JobState state_;
  JobState::Connection connections_ = 0;
  std::array<JobState::Connection, kStreams> streams_;
  std::set<JobState::Connection> welcomed_;
  std::set<JobState::Connection> told_the_end_;
  std::optional<absl::Status> outcome_;
};

}  // namespace

void Fuzz(Input input) {
  CheckedJob job({.workers = 1 + input.Choose(3), .servers = input.Choose(3), .timeout = kTimeout});
  while (!input.empty()) job.Step(input);
  job.FallSilent();
}

const FuzzTarget kTarget("coordinator", Fuzz);

}  // namespace gradsync::coordinator_fuzz
