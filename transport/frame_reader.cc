#include "transport/frame_reader.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace gradsync {

std::span<std::byte> FrameReader::Space() {
  if (!payload_.empty()) return payload_.subspan(filled_);
  return std::as_writable_bytes(std::span(&frame_, 1)).subspan(filled_);
}

absl::StatusOr<bool> FrameReader::Advance(size_t bytes, Receiver& receiver) {
  if (bytes < Space().size()) {
    filled_ += bytes;
    return false;
  }
  filled_ = 0;
  const bool was_payload = !std::exchange(payload_, {}).empty();
  RETURN_IF_ERROR(was_payload ? receiver.Receive(peer_, frame_.envelope) : BeginMessage(receiver));
  return was_payload;
}

absl::Status FrameReader::BeginMessage(Receiver& receiver) {
  const auto malformed = [&](std::string_view how) {
    return absl::InternalError(absl::StrCat("rank ", peer_, " sent a malformed message: ", how));
  };
  const Envelope& envelope = frame_.envelope;
  if (const absl::Status valid = Validate(envelope.chunk); !valid.ok()) {
    return malformed(valid.message());
  }
  if (frame_.payload_bytes == 0) return receiver.Receive(peer_, envelope);
  if (std::cmp_not_equal(frame_.payload_bytes, envelope.chunk.bytes)) {
    return malformed("its payload is not of its chunk's size");
  }
  ASSIGN_OR_RETURN(payload_, receiver.Place(peer_, envelope));
  if (payload_.size() != frame_.payload_bytes) return malformed("its payload does not fit");
  return absl::OkStatus();
}

}  // namespace gradsync
