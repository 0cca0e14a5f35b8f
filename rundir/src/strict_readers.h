#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "json_file.h"
#include "tensortap/error.h"
#include "tensortap/rundir/alert_file.h"
#include "tensortap/rundir/attempt_files.h"

// Each takes an attempt's folder, gives nothing for a missing file, and throws DamageError for one
// that makes no sense.
namespace tensortap::detail {

std::optional<AttemptInfo> load_attempt_info(const std::filesystem::path& attempt);
std::optional<Json> load_meta(const std::filesystem::path& attempt);
std::optional<RankStatus> load_status(const std::filesystem::path& attempt);
std::optional<std::vector<Gap>> load_gaps(const std::filesystem::path& attempt);
std::optional<AlertFile> load_alerts(const std::filesystem::path& attempt);

/// Takes a damaged file for a missing one.
template <typename T>
std::optional<T> unless_damaged(std::optional<T> (*load)(const std::filesystem::path&),
                                const std::filesystem::path& attempt) {
  try {
    return load(attempt);
  } catch (const DamageError&) {
    return std::nullopt;
  }
}

}  // namespace tensortap::detail
