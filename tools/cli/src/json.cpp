#include "json.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace tensortap::cli {

Json::Json(std::string_view text)
    : text_(nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true,
                                      nlohmann::json::error_handler_t::replace)) {}

Json::Json(double number) {
  if (std::isnan(number)) {
    text_ = R"("NaN")";
  } else if (std::isinf(number)) {
    text_ = number > 0 ? R"("Infinity")" : R"("-Infinity")";
  } else {
    text_ = nlohmann::json(number).dump();
  }
}

Json Json::object(const std::vector<Member>& members) {
  Json result;
  result.text_ = "{";
  for (const auto& [key, value] : members) {
    if (result.text_.size() > 1) result.text_ += ", ";
    result.text_ += Json(key).text_ + ": " + value.text_;
  }
  result.text_ += '}';
  return result;
}

Json Json::array(const std::vector<Json>& elements) {
  Json result;
  result.text_ = "[";
  for (const Json& element : elements) {
    if (result.text_.size() > 1) result.text_ += ", ";
    result.text_ += element.text_;
  }
  result.text_ += ']';
  return result;
}

}  // namespace tensortap::cli
