#include <cmath>
#include <cstddef>
#include <utility>

#include "analysis/report_json.h"
#include "tensortap/diff.h"

namespace tensortap {
namespace {

using namespace detail;

constexpr std::size_t most_errors_listed = 50'000;

ReportJson name_and_step(const Comparison::Difference& where) {
  return {{"name", where.name}, {"step", where.step}};
}

ReportJson difference_json(const Comparison::Difference& difference) {
  return {{"name", difference.name},      {"mode", difference.mode},
          {"step", difference.step},      {"call", difference.call},
          {"rank", difference.rank},      {"compared", to_string(difference.compared)},
          {"message", difference.message}};
}

/// The first ones, and those of the steps that the report points to.
ReportJson errors_json(const Comparison& found) {
  const auto is_in = [](const Comparison::TensorError& error, const Comparison::Difference& where) {
    return error.step == where.step && error.rank == where.rank;
  };
  const auto or_unknown = [](double value) {
    return std::isnan(value) ? ReportJson() : json_number(value);
  };
  ReportJson list = ReportJson::array();
  std::size_t passed = 0;
  for (const Comparison::TensorError& error : found.errors) {
    if (++passed > most_errors_listed && !(found.suspect && is_in(error, *found.suspect)) &&
        (found.differences.empty() || !is_in(error, found.differences.front()))) {
      continue;
    }
    list.push_back({{"name", found.names[error.name]},
                    {"mode", found.modes[error.mode]},
                    {"step", error.step},
                    {"call", error.call},
                    {"rank", error.rank},
                    {"relative", json_number(error.relative)},
                    {"cosine", or_unknown(error.cosine)},
                    {"max_abs", or_unknown(error.max_abs)},
                    {"estimated", error.estimated},
                    {"compared", to_string(error.compared)}});
  }
  return list;
}

}  // namespace

std::string Comparison::json() const {
  ReportJson listed = errors_json(*this);
  const std::size_t left_out = errors.size() - listed.size();
  return one_line({{"suspect", suspect ? name_and_step(*suspect) : ReportJson()},
                   {"module", suspect ? or_null(suspect->module) : ReportJson()},
                   {"suspicion", suspect ? difference_json(*suspect) : ReportJson()},
                   {"first_difference",
                    differences.empty() ? ReportJson() : name_and_step(differences.front())},
                   {"differences", json_list(differences, difference_json)},
                   {"errors", std::move(listed)},
                   {"errors_left_out", left_out},
                   {"tensors_compared", tensors_compared},
                   {"fingerprints_compared", fingerprints_compared},
                   {"stats_compared", stats_compared},
                   {"only_in_a", only_in_a},
                   {"only_in_b", only_in_b},
                   {"missing", missing},
                   {"rtol", rtol},
                   {"atol", atol},
                   {"notes", notes},
                   {"has_finding", has_finding()}});
}

}  // namespace tensortap
