#ifndef GRADSYNC_RUNTIME_ARGUMENT_H_
#define GRADSYNC_RUNTIME_ARGUMENT_H_

#include <google/protobuf/message_lite.h>

#include <string>
#include <string_view>

#include "absl/strings/escaping.h"

namespace gradsync {

// Encodes a message as text that shells and mpirun pass on unchanged.
inline std::string EncodeAsArgument(const google::protobuf::MessageLite& message) {
  return absl::WebSafeBase64Escape(message.SerializeAsString());
}

[[nodiscard]] inline bool DecodeArgument(std::string_view text,
                                         google::protobuf::MessageLite& message) {
  std::string bytes;
  return absl::WebSafeBase64Unescape(text, &bytes) && message.ParseFromString(bytes);
}

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_ARGUMENT_H_
