#include "analysis/report_json.h"
#include "tensortap/core/stat_field.h"
#include "tensortap/diagnose.h"

namespace tensortap {
namespace {

using namespace detail;

ReportJson json_of(const Diagnosis::Tensor& tensor) {
  const Stats& stats = tensor.stats;
  ReportJson fields = {{"count", stats.count},
                       {"nan", stats.nan},
                       {"posinf", stats.posinf},
                       {"neginf", stats.neginf},
                       {"zero", stats.zero}};
  for (const StatField& field : stat_fields()) {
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

ReportJson json_of(const Diagnosis::Drift& drift) {
  return {{"name", drift.name},
          {"from_step", drift.from_step},
          {"to_step", drift.to_step},
          {"from_size", json_number(drift.from_size)},
          {"to_size", json_number(drift.to_size)}};
}

ReportJson json_of(const Diagnosis::ReplicaMismatch& mismatch) {
  return {{"name", mismatch.name},
          {"step", mismatch.step},
          {"ranks", mismatch.ranks},
          {"last_equal_step", or_null(mismatch.last_equal_step)}};
}

ReportJson json_of(const Alert& alert) {
  return {{"type", alert.type},          {"name", alert.name},
          {"mode", alert.mode},          {"step", alert.step},
          {"call", alert.call},          {"rank", alert.rank},
          {"attempt", alert.attempt},    {"ns_since_epoch", alert.ns_since_epoch},
          {"message", alert.message},    {"names", alert.names},
          {"last_step", alert.last_step}};
}

ReportJson json_of(const Diagnosis::Change& change) {
  return {{"name", change.name},
          {"step", change.step},
          {"call", change.call},
          {"measure", change.measure},
          {"usual", json_number(change.usual)},
          {"value", json_number(change.value)},
          {"ratio", json_number(change.ratio())},
          {"deviations", json_number(change.deviations)},
          {"gradual", change.gradual}};
}

ReportJson json_of(const Diagnosis::Token& token) {
  return {{"sample", token.sample}, {"position", token.position}};
}

ReportJson json_of(const Trigger& trigger) {
  return {{"reason", trigger.reason}, {"step", or_null(trigger.step)}, {"rank", trigger.rank}};
}

template <typename T>
ReportJson json_of(const std::vector<T>& items) {
  return json_list(items, [](const T& item) { return json_of(item); });
}

template <typename T>
ReportJson json_of(const std::optional<T>& item) {
  return item ? json_of(*item) : ReportJson();
}

template <typename Located>
ReportJson location_of(const std::optional<Located>& where) {
  if (!where) return {};
  return {
      {"name", where->name}, {"step", where->step}, {"rank", where->rank}, {"call", where->call}};
}

}  // namespace

std::string Diagnosis::json() const {
  return one_line({{"step", or_null(step)},
                   {"first_nonfinite", location_of(first_nonfinite)},
                   {"first_spike", location_of(first_spike)},
                   {"trigger", json_of(trigger)},
                   {"tensor", json_of(first_nonfinite)},
                   {"phase", phase.empty() ? ReportJson() : ReportJson(phase)},
                   {"origin", origin.empty() ? ReportJson() : ReportJson(origin)},
                   {"arose_at_step", or_null(arose_at_step)},
                   {"module", or_null(module)},
                   {"operator", or_null(op)},
                   {"cause", cause},
                   {"fed_by", json_of(fed_by)},
                   {"drifting", json_of(drifting)},
                   {"changed", json_of(changed)},
                   {"samples", samples},
                   {"tokens", json_of(tokens)},
                   {"replica_mismatch", json_of(replica_mismatch)},
                   {"alerts", json_of(alerts)},
                   {"not_captured", not_captured},
                   {"notes", notes},
                   {"complete", complete},
                   {"records_lost", records_lost},
                   {"has_finding", has_finding()}});
}

}  // namespace tensortap
