#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "json.h"
#include "tensortap/record.h"

// Parts of a record as text and as JSON, alike in every command.
namespace tensortap::cli {

/// Five significant digits.
std::string format_number(double number);
/// "7", or "0..99".
std::string format_steps(std::int64_t first, std::int64_t last);
/// "2026-01-31T09:30:00.123Z".
std::string format_time(std::int64_t ns_since_epoch);

/// One element of a tensor. Integers keep every digit.
struct Value {
  std::string text;
  Json json;
};

/// Up to `most` of a tensor record's first stored elements.
std::vector<Value> first_values(const Record& record, std::size_t most);

/// Each statistic of its reducer, with a value for each cell.
std::vector<std::pair<std::string_view, std::vector<double>>> statistics_of(
    const SummaryArray& summary);
/// In hexadecimal, if it is a fingerprint.
std::optional<std::string> hash_of(const SummaryArray& summary);

Json to_json(const SummaryArray& summary);
Json to_json(const Stats& stats);
Json to_json(const Histogram& histogram);
/// What identifies and describes a record, without its values.
std::vector<Json::Member> json_members(const Record& record);

}  // namespace tensortap::cli
