#include "tensortap/storage/segment.h"

#include <fmt/format.h>

#include <utility>

#include "format/checksum.h"
#include "format/file_io.h"
#include "format/inline_value.h"
#include "read/compact_file.h"
#include "tensortap/core/glob.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"
#include "tensortap/storage/encoding.h"
#include "tensortap/storage/vanished_error.h"

namespace tensortap::detail {
namespace fs = std::filesystem;

bool Selection::wants_name(std::string_view found) const {
  return name ? found == *name : glob_match(pattern, found);
}

std::optional<std::string_view> Selection::only_name() const {
  if (name || pattern.find_first_of("*?[") != std::string_view::npos) return name;
  return pattern;
}

std::string Fault::describe() const {
  std::string where = name ? printable(*name) : "records";
  if (steps.first == steps.last) {
    where += fmt::format(" at step {}", steps.first);
  } else if (steps.first != StepRange{}.first && !steps.empty()) {
    where += steps.last == StepRange{}.last
                 ? fmt::format(" from step {} on", steps.first)
                 : fmt::format(" at steps {} to {}", steps.first, steps.last);
  }
  return where + ": " + what;
}

void Fault::raise() const {
  throw DamageError(
      fmt::format("cannot read {} ({}). Other records stay readable, and `tensortap verify` lists "
                  "all the damage.",
                  describe(), printable(file.native())));
}

std::optional<Commit> read_commit(const Fd& fd, const fs::path& path, const Locator& locator) {
  // A read that is interrupted can meet the write of each record in turn.
  constexpr int tries = 8;
  for (int i = 0; i < tries; ++i) {
    std::array<Commit, 2> commits{};
    read_at(fd, path, locator.offsets.commits, writable_bytes_of(commits));
    std::optional<Commit> newest;
    for (const Commit& commit : commits) {
      if (!is_valid(commit, locator)) continue;
      if (!newest || commit.used.rows > newest->used.rows) newest = commit;
    }
    if (newest) return newest;
  }
  return std::nullopt;
}

std::shared_ptr<Segment> Segment::open(const fs::path& attempt, const LedgerEntry& entry) try {
  fs::path path = attempt / segment_file_name(entry.locator);
  Fd fd = open_if_exists(path);
  if (!fd) return nullptr;
  const std::optional<Commit> commit =
      entry.state == SegmentState::sealed ? entry.commit : read_commit(fd, path, entry.locator);
  if (!commit) Fault{.file = path, .what = "both commit records are damaged"}.raise();
  return std::make_shared<Segment>(std::move(fd), std::move(path), entry.locator, *commit);
} catch (const VanishedError&) {
  return nullptr;
}

Segment::Segment(Fd fd, fs::path path, const Locator& locator, const Commit& commit)
    : fd_(std::move(fd)),
      path_(std::move(path)),
      locator_(locator),
      commit_(commit),
      file_size_(size_of(fd_, path_)) {
  if (!commit.has(Commit::compact)) return;
  if (auto directory = Directory::read(fd_, path_, locator, commit)) {
    compact_ = std::make_unique<CompactFile>(fd_, path_, locator.series, std::move(*directory));
  }
}

Segment::~Segment() = default;

std::vector<Origin> Segment::origins() const {
  return compact_ ? compact_->directory().origins : std::vector{Origin{commit_.begin_position, 0}};
}

std::optional<std::uint64_t> Segment::moved_row(std::uint64_t position, std::uint64_t row) const {
  if (commit_.has(Commit::thinned)) return std::nullopt;
  for (const Origin& origin : origins()) {
    if (origin.begin_position == position) return origin.first_row + row;
  }
  return std::nullopt;
}

std::uint64_t Segment::present(std::uint64_t offset, std::uint64_t count,
                               std::uint64_t size) const noexcept {
  return offset >= file_size_ ? 0 : std::min(count, (file_size_ - offset) / size);
}

const SegmentTexts& Segment::texts() const {
  if (!texts_ && commit_.has(Commit::compact)) {
    texts_ = compact_ ? compact_->texts() : SegmentTexts({}, {}, commit_.used.texts);
  }
  if (!texts_) {
    const Offsets& at = locator_.offsets;
    std::vector<TextRow> rows(present(at.texts, commit_.used.texts, sizeof(TextRow)));
    read_at(fd_, path_, at.texts, std::as_writable_bytes(std::span(rows)));
    std::string bytes(present(at.text_bytes, commit_.used.text_bytes, 1), '\0');
    read_at(fd_, path_, at.text_bytes, std::as_writable_bytes(std::span(bytes)));
    texts_.emplace(rows, std::move(bytes), commit_.used.texts);
  }
  return *texts_;
}

const std::vector<Zone>& Segment::zones() const {
  if (!zones_) {
    const std::uint64_t offset = locator_.offsets.zones;
    std::vector<Zone> zones(present(offset, commit_.used.rows / rows_per_zone, sizeof(Zone)));
    read_at(fd_, path_, offset, std::as_writable_bytes(std::span(zones)));
    zones_ = std::move(zones);
  }
  return *zones_;
}

StepRange Segment::zone_steps(std::uint64_t zone) const {
  const std::vector<Zone>& all = zones();
  const auto intact = [&](std::uint64_t number) {
    return number < all.size() && all[number].checksum == zone_checksum(all[number], number);
  };
  if (intact(zone)) return all[zone].steps;
  if (zone > 0 && !commit_.has(Commit::unordered) && intact(zone - 1)) {
    return {all[zone - 1].steps.last, commit_.steps.last};
  }
  return commit_.steps;
}

bool Segment::is_fresh(std::uint64_t row) const noexcept {
  return !commit_.has(Commit::sealed) && row >= commit_.earlier_rows;
}

Fault Segment::fault_at(const Row& row, std::uint64_t number, std::string what) const {
  Fault fault{.file = path_, .what = std::move(what), .steps = {row.step, row.step}};
  if (const auto name = texts().text(row.name)) fault.name = *name;
  if (const auto mode = texts().text(row.mode)) fault.mode = *mode;
  fault.call = row.call;
  fault.row = number;
  fault.fresh = is_fresh(number);
  return fault;
}

bool Segment::holds_slice(const Row& row) const noexcept {
  const Slice slice = row.slice();
  return present(locator_.offsets.heap + slice.offset, slice.size, 1) == slice.size;
}

bool Segment::read_checked(const Slice& slice, std::span<std::byte> stored) const {
  return read_at(fd_, path_, locator_.offsets.heap + slice.offset, stored) == slice.size &&
         checksum(stored.data(), stored.size()) == slice.hash;
}

bool Segment::read_stored(const Row& row, std::vector<std::byte>& out) const {
  out.resize(row.slice().size);
  return read_checked(row.slice(), out);
}

bool Segment::read_slice(const Row& row, std::span<std::byte> out) const {
  if (row.lives_in_value()) return write_value_as(row.dtype, row.slice().value, out);
  if (row.encoding == Encoding::raw) return read_checked(row.slice(), out);
  std::vector<std::byte> encoded;
  if (!read_stored(row, encoded)) return false;
  try {
    decode(row.encoding, encoded_dtype(series(), row), encoded, out);
  } catch (const DamageError&) {
    return false;
  }
  return true;
}

std::vector<std::string> Segment::check_structure() const {
  std::vector<std::string> problems;
  Locator own;
  read_at(fd_, path_, 0, writable_bytes_of(own));
  if (!is_valid(own) || own.checksum != locator_.checksum) {
    problems.emplace_back("the user block is damaged");
  }
  if (size_of(fd_, path_) < file_size(locator_, commit_.used)) {
    problems.emplace_back("the file is truncated");
  }
  if (commit_.has(Commit::compact)) {
    if (compact_ && !compact_->intact()) problems.emplace_back("a compressed chunk is damaged");
    return problems;
  }
  if (!texts().intact()) problems.emplace_back("a name or another text is damaged");
  for (std::uint64_t zone = 0; zone < zones().size(); ++zone) {
    if (zones()[zone].checksum == zone_checksum(zones()[zone], zone)) continue;
    problems.emplace_back("the table of step ranges is damaged");
    break;
  }
  return problems;
}

}  // namespace tensortap::detail
