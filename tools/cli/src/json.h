#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tensortap::cli {

/// A JSON value as finished text: one line of printable ASCII. It keeps nlohmann_json, which is
/// slow to compile and writes NaN as null, in one file.
class Json {
 public:
  using Member = std::pair<std::string_view, Json>;

  Json() = default;  ///< null
  // NOLINTBEGIN(google-explicit-constructor): members are written as {"key", value}
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  Json(bool value) : text_(value ? "true" : "false") {}
  /// JSON has no NaN or infinities, so they become "NaN", "Infinity" and "-Infinity".
  Json(double number);
  template <std::integral T>
  Json(T number) : text_(std::to_string(number)) {}
  template <typename T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}
  // NOLINTEND(google-explicit-constructor)

  static Json object(const std::vector<Member>& members);
  static Json array(const std::vector<Json>& elements);
  template <typename Range>
  static Json array_of(const Range& values) {
    return array(std::vector<Json>(values.begin(), values.end()));
  }

  [[nodiscard]] const std::string& text() const noexcept { return text_; }

 private:
  std::string text_ = "null";
};

}  // namespace tensortap::cli
