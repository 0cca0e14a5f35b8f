#pragma once

#include <string_view>

// The name of everything that tensortap writes in a run. docs/internals/format.md explains each.
namespace tensortap::detail::files {

// In the run's folder.
inline constexpr std::string_view marker = "tensortap.json";
inline constexpr std::string_view launches = "launches";  ///< a folder of <n>.json
inline constexpr std::string_view rank_prefix = "rank-";

// In the run's folder and in an attempt's.
inline constexpr std::string_view settings = "params.yaml";
inline constexpr std::string_view tensor_names = "available_tensor_names.txt";

// In a rank's folder.
inline constexpr std::string_view attempt_prefix = "attempt-";

// In a rank's folder and in an attempt's.
inline constexpr std::string_view lock = "lock";

// In an attempt's folder, beside the segments <series>-<n>.h5 and their indexes <series>-<n>.idx.
inline constexpr std::string_view attempt_info = "attempt.json";
inline constexpr std::string_view meta = "meta.json";
inline constexpr std::string_view status = "status.json";
inline constexpr std::string_view gaps = "gaps.json";
inline constexpr std::string_view alerts = "alerts.json";
inline constexpr std::string_view baselines = "baselines.bin";
inline constexpr std::string_view triggers = "triggers.json";
inline constexpr std::string_view update_counts = "update_counts.jsonl";
inline constexpr std::string_view ledger = "ledger";
inline constexpr std::string_view writer_log = "writer.log";
inline constexpr std::string_view requests = "requests";  ///< a folder of <id>.json
inline constexpr std::string_view answers = "answers";    ///< likewise

/// Whether tensortap gives this name to anything in an attempt's folder, finished or half written.
bool belongs_to_attempt(std::string_view name);

}  // namespace tensortap::detail::files
