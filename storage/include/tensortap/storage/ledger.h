#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tensortap/status.h"
#include "tensortap/storage/segment_format.h"

namespace tensortap::detail {

inline constexpr const char* ledger_file_name = "ledger";

/// Of the records in Ledger::refused.
inline constexpr const char* refusal_reason = "low_disk";

/// The numbers are stored in runs, so they never change.
enum class SegmentState : std::uint8_t {
  open = 0,     ///< its latest commit is in its own file
  sealed = 1,   ///< the entry has its last commit
  expired = 2,  ///< deleted on purpose; one entry may stand for several segments
  lost = 3,     ///< found missing or unreadable, with only a guess at its steps
};

struct LedgerEntry {
  Locator locator;
  Commit commit;  ///< while open: empty, but for the step of its first row
  SegmentState state = SegmentState::open;
  std::uint8_t thinnings = 0;    ///< how often its rows have been thinned
  std::uint8_t irreducible = 0;  ///< 1 if thinning it alone would free nothing
  std::uint8_t damaged = 0;      ///< 1 if it could not be copied, and so stays as it is
  std::array<std::uint8_t, 4> reserved{};
};
static_assert(sizeof(LedgerEntry) == 240);

/// Which segments make up an attempt. Replacing this file is the single moment at which a segment
/// joins the attempt or leaves it, so a segment that is listed but absent is damage.
struct Ledger {
  std::uint64_t generation = 0;  ///< rises with each change; 0 if worked out from the folder
  std::array<std::uint64_t, series_count> next_number{};
  std::array<std::vector<LedgerEntry>, series_count> entries;  ///< oldest first
  std::vector<Gap> removed;   ///< by retention or a low disk; only with LedgerPart::all
  std::uint64_t refused = 0;  ///< records that a low disk kept out
  /// For each series, the ring position past the last piece of such a record.
  std::array<std::uint64_t, series_count> refused_position{};
  std::vector<std::uint64_t> refused_in_part;  ///< seqs whose last fragment is still to come
  bool damaged = false;  ///< the file, or the part that was asked for, fails its checksum

  [[nodiscard]] std::vector<LedgerEntry>& of(Series series) { return entries.at(slot_of(series)); }
  [[nodiscard]] const std::vector<LedgerEntry>& of(Series series) const {
    return entries.at(slot_of(series));
  }
};

enum class LedgerPart : std::uint8_t { segments, all };

/// If the file is missing or damaged, works out the segments from the folder.
Ledger read_ledger(const std::filesystem::path& attempt, LedgerPart part = LedgerPart::segments);

/// A cheap look for a change. 0 without a file.
std::uint64_t read_ledger_generation(const std::filesystem::path& attempt);

/// `ledger` must have been read with LedgerPart::all. Raises its generation.
void write_ledger(const std::filesystem::path& attempt, Ledger& ledger, bool fsync);

/// Of a segment, or of its name index.
std::optional<SegmentName> parse_segment_name(const std::filesystem::path& file);

/// The entry that a segment's own bytes give, or nothing if they are unreadable.
std::optional<LedgerEntry> describe_segment(const std::filesystem::path& file);

/// Makes an NFS client look at the folder again, where it would trust its cache for a minute.
void refresh_folder(const std::filesystem::path& attempt);

/// The entry's latest commit that can be read.
Commit latest_commit(const std::filesystem::path& attempt, const LedgerEntry& entry);

}  // namespace tensortap::detail
