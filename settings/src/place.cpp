#include "place.h"

#include <fmt/format.h>

#include <utility>

#include "tensortap/core/text.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

std::string describe(const Value& value) {
  if (value.is_object()) return "a mapping";
  if (value.is_array()) return value.empty() ? "an empty list" : "a list";
  if (value.is_string()) return "'" + excerpt(value.get_ref<const std::string&>()) + "'";
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  return value.dump();
}

}  // namespace

Place Place::child(std::string step, const std::string& label) const {
  Place result = *this;
  result.path_.push_back(std::move(step));
  result.label_ += label;
  if (file_ != nullptr) {
    const auto found = file_->lines.find(result.path_);
    if (found != file_->lines.end()) result.line_ = found->second;
  }
  return result;
}

Place Place::key(std::string_view key) const {
  return child(std::string(key), (label_.empty() ? "" : ".") + (key.empty() ? "''" : excerpt(key)));
}

Place Place::item(std::size_t index) const {
  return child(std::to_string(index), fmt::format("[{}]", index));
}

void Place::fail(std::string_view complaint) const {
  const std::string where = file_ == nullptr ? "" : fmt::format("{}:{}: ", file_->file, line_);
  throw BadValueError(
      fmt::format("{}{} {}", where, label_.empty() ? "the settings" : label_, complaint));
}

void Place::reject(const Value& given, std::string_view wanted) const {
  fail(fmt::format("must be {}, not {}.", wanted, describe(given)));
}

void Place::unknown(std::string_view what, std::string_view given,
                    std::span<const std::string> known) const {
  const std::vector<std::string> near = nearest(given, known, 1);
  if (near.empty()) fail(fmt::format("is not {}. Use {}.", what, alternatives(known)));
  fail(fmt::format("is not {}. Did you mean {}?", what, near.front()));
}

std::string alternatives(std::span<const std::string> words) {
  std::string text;
  for (const std::string& word : words) {
    if (!text.empty()) text += &word == &words.back() ? " or " : ", ";
    text += word;
  }
  return text;
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t most = 80;
  return printable(text.substr(0, most)) + (text.size() > most ? "..." : "");
}

}  // namespace tensortap::detail
