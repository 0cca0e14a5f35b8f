#include <cmath>
#include <nlohmann/json.hpp>

#include "tensortap/core/stat_field.h"
#include "tensortap/diagnose.h"
#include "tensortap/diff.h"

namespace tensortap {
namespace {

using Json = nlohmann::ordered_json;

/// JSON has no NaN or infinities.
Json json_number(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return value;
}

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json json_of(const Diagnosis::Tensor& tensor) {
  const Stats& stats = tensor.stats;
  Json fields = {{"count", stats.count},
                 {"nan", stats.nan},
                 {"posinf", stats.posinf},
                 {"neginf", stats.neginf},
                 {"zero", stats.zero}};
  for (const detail::StatField& field : detail::stat_fields()) {
    fields.emplace(std::string(field.name), json_number(field.read(stats)));
  }
  return {{"name", tensor.name},
          {"mode", tensor.mode},
          {"step", tensor.step},
          {"call", tensor.call},
          {"rank", tensor.rank},
          {"attempt", tensor.attempt},
          {"dtype", to_string(tensor.dtype)},
          {"shape", tensor.shape},
          {"stats", fields}};
}

Json json_of(const Diagnosis::Drift& drift) {
  return {{"name", drift.name},
          {"from_step", drift.from_step},
          {"to_step", drift.to_step},
          {"from_size", json_number(drift.from_size)},
          {"to_size", json_number(drift.to_size)}};
}

Json json_of(const Diagnosis::ReplicaMismatch& mismatch) {
  return {{"name", mismatch.name},
          {"step", mismatch.step},
          {"ranks", mismatch.ranks},
          {"last_equal_step", or_null(mismatch.last_equal_step)}};
}

Json json_of(const Alert& alert) {
  return {{"type", alert.type},          {"name", alert.name},
          {"mode", alert.mode},          {"step", alert.step},
          {"call", alert.call},          {"rank", alert.rank},
          {"attempt", alert.attempt},    {"ns_since_epoch", alert.ns_since_epoch},
          {"message", alert.message},    {"names", alert.names},
          {"last_step", alert.last_step}};
}

Json json_of(const Comparison::Difference& difference) {
  return {{"name", difference.name},      {"mode", difference.mode},
          {"step", difference.step},      {"call", difference.call},
          {"rank", difference.rank},      {"compared", to_string(difference.compared)},
          {"message", difference.message}};
}

template <typename T>
Json json_of(const std::vector<T>& items) {
  Json array = Json::array();
  for (const T& item : items) array.push_back(json_of(item));
  return array;
}

std::string one_line(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace

std::string Diagnosis::json() const {
  Json first;
  if (first_nonfinite) {
    first = {{"name", first_nonfinite->name},
             {"step", first_nonfinite->step},
             {"rank", first_nonfinite->rank},
             {"call", first_nonfinite->call}};
  }
  return one_line({{"first_nonfinite", first},
                   {"tensor", first_nonfinite ? json_of(*first_nonfinite) : Json()},
                   {"phase", first_nonfinite ? Json(phase) : Json()},
                   {"arose_at_step", or_null(arose_at_step)},
                   {"module", or_null(module)},
                   {"cause", cause},
                   {"fed_by", json_of(fed_by)},
                   {"drifting", json_of(drifting)},
                   {"replica_mismatch", replica_mismatch ? json_of(*replica_mismatch) : Json()},
                   {"alerts", json_of(alerts)},
                   {"not_captured", not_captured},
                   {"notes", notes},
                   {"has_finding", has_finding()}});
}

std::string Comparison::json() const {
  Json first;
  if (has_finding())
    first = {{"name", differences.front().name}, {"step", differences.front().step}};
  return one_line({{"first_difference", first},
                   {"differences", json_of(differences)},
                   {"tensors_compared", tensors_compared},
                   {"stats_compared", stats_compared},
                   {"only_in_a", only_in_a},
                   {"only_in_b", only_in_b},
                   {"rtol", rtol},
                   {"atol", atol},
                   {"notes", notes},
                   {"has_finding", has_finding()}});
}

}  // namespace tensortap
