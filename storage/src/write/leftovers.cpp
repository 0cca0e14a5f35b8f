#include "write/leftovers.h"

#include <algorithm>
#include <vector>

#include "format/file_io.h"

namespace tensortap::detail {
namespace fs = std::filesystem;
namespace {

bool is_leftover(const fs::path& file, SegmentName name, const Ledger& ledger, bool trusted) {
  const bool listed = std::ranges::any_of(ledger.of(name.series), [&](const LedgerEntry& entry) {
    return entry.locator.number == name.number && entry.state != SegmentState::expired;
  });
  if (listed) return false;
  if (file.extension() != ".h5") return true;
  const auto found = describe_segment(file);
  return found && (trusted || found->commit.used.rows == 0);
}

}  // namespace

bool adopt_unlisted(const fs::path& attempt, Ledger& ledger) {
  std::vector<LedgerEntry> found;
  for (const fs::path& file : list_folder(attempt)) {
    const auto name = parse_segment_name(file);
    if (!name || name->number < ledger.next_number.at(slot_of(name->series))) continue;
    const auto entry = describe_segment(file);
    if (entry && entry->commit.used.rows > 0 && !entry->commit.has(Commit::thinned) &&
        file.filename() == segment_file_name(entry->locator)) {
      found.push_back(*entry);
    }
  }
  std::ranges::sort(found, {}, [](const LedgerEntry& entry) { return entry.locator.number; });
  for (const LedgerEntry& entry : found) {
    // A compact one takes the place of those that went into it.
    auto& entries = ledger.of(entry.locator.series);
    const auto first_from = [&](std::uint64_t position) {
      return std::ranges::find_if(entries, [&](const LedgerEntry& other) {
        return other.commit.begin_position >= position;
      });
    };
    entries.insert(entries.erase(first_from(entry.commit.begin_position),
                                 first_from(entry.commit.end_position)),
                   entry);
    ledger.next_number.at(slot_of(entry.locator.series)) = entry.locator.number + 1;
  }
  return !found.empty();
}

void remove_leftovers(const fs::path& attempt, const Ledger& ledger, bool trusted) {
  for (const fs::path& file : list_folder(attempt)) {
    const auto name = parse_segment_name(file);
    if (file.extension() == DraftFile::suffix ||
        (name && is_leftover(file, *name, ledger, trusted))) {
      remove_file(file);
    }
  }
}

}  // namespace tensortap::detail
