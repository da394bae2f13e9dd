#ifndef GRADSYNC_BASE_ENUM_NAMES_H_
#define GRADSYNC_BASE_ENUM_NAMES_H_

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

namespace gradsync {

template <typename Enum>
struct EnumName {
  Enum value;
  std::string_view name;
};

// The word that users write, and that files store, for each value of an enum. An enum that has such
// words specialises this with MakeEnumNames. Help lists them in this order.
template <typename Enum>
inline constexpr auto kEnumNames = nullptr;

template <typename Enum, size_t kCount>
constexpr auto MakeEnumNames(const EnumName<Enum> (&names)[kCount]) {
  return std::to_array(names);
}

template <typename Enum>
constexpr std::string_view NameOf(Enum value) {
  for (const EnumName<Enum>& entry : kEnumNames<Enum>) {
    if (entry.value == value) return entry.name;
  }
  return "unknown";
}

// Empty if there is no value.
template <typename Enum>
constexpr std::string_view NameOf(std::optional<Enum> value) {
  return value ? NameOf(*value) : "";
}

template <typename Enum>
constexpr std::optional<Enum> EnumNamed(std::string_view name) {
  for (const EnumName<Enum>& entry : kEnumNames<Enum>) {
    if (entry.name == name) return entry.value;
  }
  return std::nullopt;
}

}  // namespace gradsync

#endif  // GRADSYNC_BASE_ENUM_NAMES_H_
