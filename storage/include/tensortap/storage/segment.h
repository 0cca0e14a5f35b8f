#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensortap/core/file.h"
#include "tensortap/storage/ledger.h"
#include "tensortap/storage/segment_texts.h"

namespace tensortap::detail {

class CompactFile;

/// Which rows a scan wants.
struct Selection {
  std::optional<std::string_view> name{};  ///< unset: those that match `pattern`
  std::string_view pattern = "*";
  std::optional<std::string_view> mode{};
  std::optional<std::uint32_t> call{};
  StepRange steps{};
  std::optional<Kind> kind{};  ///< tells summaries apart; any other series has only one

  [[nodiscard]] bool wants_name(std::string_view found) const;
  /// The name, or the pattern if that can match nothing but itself.
  [[nodiscard]] std::optional<std::string_view> only_name() const;
  [[nodiscard]] bool wants_kind(Series series, Kind found) const noexcept {
    return series != Series::summaries || found == kind.value_or(found);
  }
};

/// Rows that cannot be read, and that a selection might have wanted.
struct Fault {
  std::filesystem::path file;
  std::string what;
  StepRange steps{};                  ///< holds their steps
  std::optional<std::string> name{};  ///< unset: any
  std::optional<std::string> mode{};
  std::optional<std::uint32_t> call{};
  std::uint64_t row = 0;  ///< the first of them
  /// They are probably not the wanted ones, which matters only if nothing else is found.
  bool unlikely = false;
  /// In a live segment's latest commit, which on NFS may show before the bytes that it covers.
  bool fresh = false;

  /// "<name> at step <n>: <what>"
  [[nodiscard]] std::string describe() const;
  /// Throws DamageError.
  [[noreturn]] void raise() const;
};

/// Gets a checked row, whose texts are all readable, and its number.
using RowVisitor = std::function<void(const Row&, std::uint64_t)>;
using FaultVisitor = std::function<void(const Fault&)>;

/// One segment as of one commit, open for reading. One thread at a time.
class Segment {
 public:
  /// Null if the file does not exist. Throws DamageError if it has no readable commit.
  static std::shared_ptr<Segment> open(const std::filesystem::path& attempt,
                                       const LedgerEntry& entry);
  Segment(Fd fd, std::filesystem::path path, const Locator& locator, const Commit& commit);
  ~Segment();

  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }
  [[nodiscard]] const Locator& locator() const noexcept { return locator_; }
  [[nodiscard]] const Commit& commit() const noexcept { return commit_; }
  [[nodiscard]] Series series() const noexcept { return locator_.series; }
  [[nodiscard]] const SegmentTexts& texts() const;

  /// Visits the wanted rows from `begin` to before `end`, in the order of storing. It may stop once
  /// it has visited `most`, and returns the number of the row to go on from.
  std::uint64_t scan(const Selection& selection, const RowVisitor& on_row,
                     const FaultVisitor& on_fault, std::uint64_t begin = 0,
                     std::uint64_t end = std::numeric_limits<std::uint64_t>::max(),
                     std::uint64_t most = std::numeric_limits<std::uint64_t>::max()) const;
  /// The number here of what was row `row` of the segment that began at ring position `position`.
  /// Nothing unless that segment was compacted into this one whole.
  [[nodiscard]] std::optional<std::uint64_t> moved_row(std::uint64_t position,
                                                       std::uint64_t row) const;

  /// Whether the file is long enough for the row's slice.
  [[nodiscard]] bool holds_slice(const Row& row) const noexcept;
  /// Decodes the row's slice into `out`, which has its `length`. False if it is damaged.
  [[nodiscard]] bool read_slice(const Row& row, std::span<std::byte> out) const;
  /// Replaces `out` with the row's slice as the heap holds it. False if it is damaged.
  [[nodiscard]] bool read_stored(const Row& row, std::vector<std::byte>& out) const;
  /// A fault in the record that a checked row belongs to.
  [[nodiscard]] Fault fault_at(const Row& row, std::uint64_t number, std::string what) const;

  /// Those of a compact segment, as in its directory. A plain one is its own.
  [[nodiscard]] std::vector<Origin> origins() const;

  /// What is wrong outside the rows and the heap, which reading may never notice.
  [[nodiscard]] std::vector<std::string> check_structure() const;

 private:
  class Scan;
  class CompactScan;
  std::uint64_t scan_compact(const Selection& selection, const RowVisitor& on_row,
                             const FaultVisitor& on_fault, std::uint64_t begin, std::uint64_t end,
                             std::uint64_t most) const;
  [[nodiscard]] bool read_checked(const Slice& slice, std::span<std::byte> stored) const;
  /// Holds the steps of every row in that zone.
  [[nodiscard]] StepRange zone_steps(std::uint64_t zone) const;
  [[nodiscard]] const std::vector<Zone>& zones() const;
  [[nodiscard]] bool is_fresh(std::uint64_t row) const noexcept;
  /// How many of `count` elements at `offset` the file holds, which bounds every allocation.
  [[nodiscard]] std::uint64_t present(std::uint64_t offset, std::uint64_t count,
                                      std::uint64_t size) const noexcept;

  Fd fd_;
  std::filesystem::path path_;
  Locator locator_;
  Commit commit_;
  std::uint64_t file_size_;
  std::unique_ptr<CompactFile> compact_;  // null for a plain segment, or a damaged directory
  mutable std::optional<SegmentTexts> texts_;
  mutable std::optional<std::vector<Zone>> zones_;
};

/// The newer of the two commit records that is whole.
std::optional<Commit> read_commit(const Fd& fd, const std::filesystem::path& path,
                                  const Locator& locator);

}  // namespace tensortap::detail
