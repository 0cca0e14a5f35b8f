#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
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

Json to_json(const Stats& stats);
Json to_json(const Histogram& histogram);
/// What identifies and describes a record, without its values.
std::vector<Json::Member> json_members(const Record& record);

}  // namespace tensortap::cli
