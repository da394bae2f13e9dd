#include "control/access.h"

#include <openssl/crypto.h>
#include <openssl/pem.h>
#include <openssl/rand.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "base/environment.h"
#include "base/status_macros.h"
#include "base/text_file.h"

namespace gradsync {
namespace {

constexpr size_t kShortestToken = 16;
constexpr size_t kLongestToken = 1024;

// Empty if the variable is not set.
absl::StatusOr<std::string> FileOf(const char* variable) {
  const std::string path = EnvironmentVariable(variable);
  return path.empty() ? "" : ReadTextFile(path);
}

absl::StatusOr<std::string> ReadToken() {
  if (std::string made = EnvironmentVariable(kLaunchTokenVariable); !made.empty()) return made;
  std::string token = EnvironmentVariable(kTokenVariable);
  const std::string file = EnvironmentVariable(kTokenFileVariable);
  if (token.empty() && file.empty()) return "";
  if (!token.empty() && !file.empty()) {
    return InvalidArgument("set either ", kTokenVariable, " or ", kTokenFileVariable, ", not both");
  }
  if (!file.empty()) {
    ASSIGN_OR_RETURN(token, ReadTextFile(file));
  }
  absl::StripAsciiWhitespace(&token);
  if (token.size() >= kShortestToken && token.size() <= kLongestToken &&
      std::ranges::all_of(token, absl::ascii_isgraph)) {
    return token;
  }
  return InvalidArgument(file.empty() ? kTokenVariable : file, " is not a token: it needs ",
                         kShortestToken, " to ", kLongestToken,
                         " ASCII characters and no spaces, as from 'openssl rand -hex 16'");
}

// Null unless `pem` holds such an object. It never asks for a password.
template <typename Object>
std::shared_ptr<Object> ReadPem(const std::string& pem,
                                Object* (*read)(BIO*, Object**, pem_password_cb*, void*),
                                void (*free)(Object*)) {
  const std::shared_ptr<BIO> text(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())),
                                  BIO_free);
  return {read(text.get(), nullptr, [](char*, int, int, void*) { return -1; }, nullptr), free};
}

// gRPC would only log what is wrong with these, and then fail to listen or to connect.
absl::Status Check(const Access::Tls& tls) {
  const auto refuse = [](const char* variable, const auto&... why) {
    return InvalidArgument(EnvironmentVariable(variable), why...);
  };
  const auto certificate_in = [](const std::string& pem) {
    return ReadPem(pem, PEM_read_bio_X509, X509_free);
  };
  for (const auto& [variable, pem] : {std::pair(kCertificateVariable, &tls.certificate),
                                      {kCaVariable, &tls.ca},
                                      {kClientCaVariable, &tls.client_ca}}) {
    if (!EnvironmentVariable(variable).empty() && certificate_in(*pem) == nullptr) {
      return refuse(variable, " holds no certificate in PEM");
    }
  }
  if (EnvironmentVariable(kCertificateVariable).empty() !=
      EnvironmentVariable(kKeyVariable).empty()) {
    return InvalidArgument("--tls-cert and --tls-key go together; give both");
  }
  if (tls.certificate.empty()) return absl::OkStatus();
  const auto key = ReadPem(tls.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (key == nullptr) return refuse(kKeyVariable, " holds no unencrypted private key in PEM");
  if (X509_check_private_key(certificate_in(tls.certificate).get(), key.get()) != 1) {
    return refuse(kKeyVariable, " is not the key of ", EnvironmentVariable(kCertificateVariable));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Access> Access::FromEnvironment() {
  Access access;
  ASSIGN_OR_RETURN(access.token, ReadToken());
  const auto is_set = [](const char* name) { return !EnvironmentVariable(name).empty(); };
  if (std::ranges::none_of(kTlsVariables, is_set)) return access;
  Tls& tls = access.tls.emplace();
  ASSIGN_OR_RETURN(tls.certificate, FileOf(kCertificateVariable));
  ASSIGN_OR_RETURN(tls.key, FileOf(kKeyVariable));
  ASSIGN_OR_RETURN(tls.ca, FileOf(kCaVariable));
  ASSIGN_OR_RETURN(tls.client_ca, FileOf(kClientCaVariable));
  RETURN_IF_ERROR(Check(tls));
  return access;
}

std::string NewToken() {
  std::array<unsigned char, 16> bits{};
  // This fails only if the kernel has no randomness. Aborting is better than a guessable token.
  if (RAND_bytes(bits.data(), bits.size()) != 1) std::abort();
  return absl::BytesToHexString({reinterpret_cast<const char*>(bits.data()), bits.size()});
}

bool SameToken(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace gradsync
