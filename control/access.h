#ifndef GRADSYNC_CONTROL_ACCESS_H_
#define GRADSYNC_CONTROL_ACCESS_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace gradsync {

// The environment variables that docs/clusters.md describes. All but the first name a file.
inline constexpr char kTokenVariable[] = "GRADSYNC_TOKEN";
inline constexpr char kTokenFileVariable[] = "GRADSYNC_TOKEN_FILE";
inline constexpr char kCertificateVariable[] = "GRADSYNC_TLS_CERT";
inline constexpr char kKeyVariable[] = "GRADSYNC_TLS_KEY";
inline constexpr char kCaVariable[] = "GRADSYNC_TLS_CA";
inline constexpr char kClientCaVariable[] = "GRADSYNC_TLS_CLIENT_CA";

inline constexpr const char* kTlsVariables[] = {kCertificateVariable, kKeyVariable, kCaVariable,
                                                kClientCaVariable};

// The token that a launcher made for one launch. It overrides the user's.
inline constexpr char kLaunchTokenVariable[] = "GRADSYNC_LAUNCHER_TOKEN";

// A process's credentials, and what it requires of its peers.
struct Access {
  // All are in PEM, and may be empty. `certificate` and `key` are set together or not at all.
  struct Tls {
    std::string certificate;
    std::string key;
    std::string ca;         // The CA of the servers' certificates. By default, the system's CAs.
    std::string client_ca;  // If set, clients need a certificate that it signed.
  };

  // InvalidArgument names the file or variable at fault, and never quotes a secret.
  static absl::StatusOr<Access> FromEnvironment();

  std::string token;  // Without one, no port opens beyond loopback.
  std::optional<Tls> tls;
};

// 128 random bits, in hexadecimal.
std::string NewToken();

// Compares in constant time.
bool SameToken(std::string_view a, std::string_view b);

}  // namespace gradsync

#endif  // GRADSYNC_CONTROL_ACCESS_H_
