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
  std::uint8_t irreducible = 0;  ///< 1 if thinning it again would free nothing
  std::array<std::uint8_t, 5> reserved{};
};
static_assert(sizeof(LedgerEntry) == 240);

/// Which segments make up an attempt. Replacing this file is the single moment at which a segment
/// joins the attempt or leaves it, so a segment that is listed but absent is damage.
struct Ledger {
  std::uint64_t generation = 0;  ///< rises with each change; 0 if worked out from the folder
  std::array<std::uint64_t, series_count> next_number{};
  std::array<std::vector<LedgerEntry>, series_count> entries;  ///< oldest first
  std::vector<Gap> removed;            ///< what retention took; only with LedgerPart::all
  std::uint64_t refused = 0;           ///< records that a low disk kept out
  std::uint64_t refused_position = 0;  ///< past the last piece of them in the ring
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

/// The series and number in the name of a segment or of its name index.
struct SegmentName {
  Series series = Series::values;
  std::uint64_t number = 0;
};
std::optional<SegmentName> parse_segment_name(const std::filesystem::path& file);

/// The entry that a segment's own bytes give, or nothing if they are unreadable.
std::optional<LedgerEntry> describe_segment(const std::filesystem::path& file);

/// The entry's latest commit that can be read.
Commit latest_commit(const std::filesystem::path& attempt, const LedgerEntry& entry);

}  // namespace tensortap::detail
