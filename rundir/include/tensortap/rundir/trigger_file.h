#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tensortap/rundir/seq_range.h"
#include "tensortap/trigger.h"

// An attempt's triggers.json. The writer replaces it whole, before it discards anything.
namespace tensortap::detail {

struct TriggerEntry : Trigger {
  std::optional<SeqRange> kept;  ///< endless until the steps after it have come
};

struct TriggerFile {
  std::vector<TriggerEntry> triggers;  ///< `rank` and `attempt` are not kept
  // What a restarted writer must not count again:
  std::uint64_t calls_seen = 0;
  std::uint64_t alerts_seen = 0;
  std::string last_request;
};

/// Empty if there is no file. Throws DamageError if it makes no sense.
TriggerFile read_trigger_file(const std::filesystem::path& attempt);
void write_trigger_file(const std::filesystem::path& attempt, const TriggerFile& file);

}  // namespace tensortap::detail
