#include <fmt/format.h>

#include <map>
#include <optional>
#include <utility>

#include "history/run_view.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/sdk/survey.h"

namespace tensortap::detail {
namespace fs = std::filesystem;
namespace {

std::vector<LedgerEntry> kept_entries(const Ledger& ledger) {
  std::vector<LedgerEntry> kept;
  for (const auto& entries : ledger.entries) {
    std::ranges::copy_if(entries, std::back_inserter(kept), [](const LedgerEntry& entry) {
      return entry.state != SegmentState::expired;
    });
  }
  return kept;
}

class Verifier {
 public:
  explicit Verifier(fs::path run) : run_(std::move(run)) {}

  void check_ledger(AttemptId id, const Ledger& ledger) {
    const fs::path folder = attempt_folder(run_, id);
    const bool has_segments =
        std::ranges::any_of(ledger.entries, [](const auto& entries) { return !entries.empty(); });
    if (ledger.damaged || (ledger.generation == 0 && has_segments)) {
      note(folder / ledger_file_name,
           "the list of segments is damaged or missing, so a lost segment may go unnoticed");
    }
  }

  void check_small_files() {
    for (DamagedFile& damaged : find_damaged_files(run_)) {
      damaged.message.erase(0, damaged.file.native().size() + 1);
      note(damaged.file, "it " + damaged.message);
    }
  }

  /// Gives its number of records, or nothing if the writer has replaced or removed it meanwhile.
  std::optional<std::uint64_t> check_segment(AttemptView& view, const LedgerEntry& entry) {
    const AttemptView::Opened opened = view.open(entry);
    if (opened.fault) note(opened.fault->file, opened.fault->describe());
    if (!opened.segment) return opened.fault ? std::optional<std::uint64_t>(0) : std::nullopt;
    const Segment& segment = *opened.segment;
    for (std::string& problem : segment.check_structure()) note(segment.path(), std::move(problem));

    // A wrecked segment would otherwise fill the memory and the screen.
    constexpr std::uint64_t most_named = 100;
    std::uint64_t faults = 0;
    std::uint64_t records = 0;
    const auto on_fault = [&](const Fault& fault) {
      if (!view.is_early(fault) && ++faults <= most_named) note(fault.file, fault.describe());
    };
    const auto on_row = [&](const Row& row, std::uint64_t number) {
      if (!row.has(Row::partial) && !view.is_cut(segment.series(), row)) ++records;
      if (segment.series() == Series::stats) return;
      bytes_.resize(row.slice().length);
      if (!segment.read_slice(row, bytes_)) {
        on_fault(segment.fault_at(row, number, "its bytes fail their checksum or are cut off"));
      }
    };
    segment.scan({}, on_row, on_fault);
    if (faults > most_named) {
      note(segment.path(), fmt::format("{} more rows are damaged", faults - most_named));
    }
    return records;
  }

  /// Goes over the ledger again for as long as compaction takes segments away under it.
  void check_attempt(AttemptId id, const std::function<void()>& after_segment) {
    AttemptView view(run_, id);
    std::map<std::pair<Series, std::uint64_t>, std::uint64_t> records_by_segment;
    for (bool complete = false; !complete;) {
      const Ledger ledger = read_ledger(view.folder(), LedgerPart::all);
      std::uint64_t records = 0;
      std::uint64_t segments = 0;
      complete = true;
      for (const LedgerEntry& entry : kept_entries(ledger)) {
        const std::pair key(entry.locator.series, entry.locator.number);
        if (!records_by_segment.contains(key)) {
          const std::optional<std::uint64_t> count = check_segment(view, entry);
          complete = complete && count;
          if (!count) continue;
          records_by_segment[key] = *count;
          after_segment();
        }
        records += records_by_segment[key];
        ++segments;
      }
      if (!complete) continue;
      check_ledger(id, ledger);
      result_.records += records;
      result_.segments += segments;
    }
  }

  Verification take() { return std::move(result_); }

 private:
  void note(const fs::path& file, std::string what) {
    result_.damage.push_back({file.lexically_relative(run_), std::move(what)});
  }

  fs::path run_;
  Verification result_;
  std::vector<std::byte> bytes_;
};

}  // namespace

Verification verify(const Reader& reader,
                    const std::function<void(std::uint64_t, std::uint64_t)>& progress) {
  const std::vector<AttemptId> ids = list_attempts(reader.path());
  std::uint64_t total = 0;
  for (const AttemptId id : ids) {
    total += kept_entries(read_ledger(attempt_folder(reader.path(), id))).size();
  }
  Verifier verifier(reader.path());
  verifier.check_small_files();
  std::uint64_t done = 0;
  for (const AttemptId id : ids) {
    verifier.check_attempt(id, [&] {
      total = std::max(total, ++done);
      if (progress) progress(done, total);
    });
  }
  return verifier.take();
}

}  // namespace tensortap::detail
