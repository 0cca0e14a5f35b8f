#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "history/name_history.h"
#include "tensortap/core/reducer.h"
#include "tensortap/reader.h"

// Which records give a statistic. An empty `stat` means the numbers or vectors themselves.
namespace tensortap::detail {

/// Whether it is a member of Stats.
bool is_stat_field(std::string_view stat) noexcept;

/// The kinds of summary that have `stat`.
std::vector<Kind> summary_kinds_with(std::string_view stat);
/// Those, and the other kinds that give it. Throws BadValueError if there is no such statistic.
std::vector<Kind> kinds_with(std::string_view stat);
std::vector<Kind> kinds_with(std::span<const std::string> stats);

/// Throws BadValueError unless a reducer of that name gives summaries.
const Reducer& summary_reducer(std::string_view name);
/// Whether a stored tensor gives what the reducer would have.
bool works_from_tensors(const Reducer& reducer) noexcept;

/// Whether `series` gives such a tensor's elements: it was logged, or has one dimension.
bool is_vector(std::string_view name, std::span<const std::int64_t> shape) noexcept;

/// As Reader::series.
Curve read_series(NameHistory& history, std::string_view stat);

}  // namespace tensortap::detail
