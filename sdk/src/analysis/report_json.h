#pragma once

#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

// What the analyses' JSON is made with.
namespace tensortap::detail {

using ReportJson = nlohmann::ordered_json;

/// JSON has no NaN or infinities.
inline ReportJson json_number(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return value;
}

template <typename T>
ReportJson or_null(const std::optional<T>& value) {
  return value ? ReportJson(*value) : ReportJson();
}

template <typename Items, typename Convert>
ReportJson json_list(const Items& items, const Convert& convert) {
  ReportJson array = ReportJson::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

inline std::string one_line(const ReportJson& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, ReportJson::error_handler_t::replace);
}

}  // namespace tensortap::detail
