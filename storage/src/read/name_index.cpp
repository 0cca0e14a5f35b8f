#include "tensortap/storage/name_index.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <unordered_map>
#include <utility>

#include "format/file_io.h"
#include "format/index_file.h"
#include "read/compact_file.h"

namespace tensortap::detail {
namespace fs = std::filesystem;
namespace {

/// A compact segment is its own index.
class CompactIndex final : public NameIndex::Source {
 public:
  CompactIndex(Fd fd, fs::path path, Series series, Directory directory)
      : fd_(std::move(fd)),
        path_(std::move(path)),
        file_(fd_, path_, series, std::move(directory)) {}

  std::span<const NameGroup> groups() override {
    if (all_.empty()) all_ = look_up(std::nullopt);
    return all_;
  }

  std::span<const NameGroup> candidates(std::string_view name) override {
    of_name_ = look_up(name);
    return of_name_;
  }

  std::optional<NameIndex::Details> details(const NameGroup& group) override {
    const auto found = curves_.find(group.offset);
    if (found == curves_.end()) return std::nullopt;
    return NameIndex::Details{.name = found->second.name, .mode = found->second.mode};
  }

  bool read(const NameGroup& group, const NameIndex::Details& /*details*/, unsigned words,
            std::vector<Point>& points) override {
    // Whoever has listed all the groups goes through them in order, and gains nothing by a cache.
    return file_.read_points(curves_.at(group.offset).stretches, words, all_.empty(), points);
  }

 private:
  std::vector<NameGroup> look_up(std::optional<std::string_view> name) {
    auto curves = file_.curves(name);
    // A group of any steps whose details fail, which sends the caller to the segment's rows.
    if (!curves) return {{.steps = {}, .offset = std::numeric_limits<std::uint64_t>::max()}};
    std::vector<NameGroup> groups;
    for (StoredCurve& curve : *curves) {
      const Stretch& first = curve.stretches.front();
      NameGroup group{
          .name = first.name, .mode = first.mode, .offset = first.first, .kind = curve.kind()};
      for (const Stretch& stretch : curve.stretches) {
        group.records += stretch.records;
        group.last_row = std::max(group.last_row, stretch.last_row);
        group.steps.include(stretch.steps);
      }
      if (group.records == 0) continue;
      groups.push_back(group);
      curves_.insert_or_assign(group.offset, std::move(curve));
    }
    return groups;
  }

  Fd fd_;
  fs::path path_;
  CompactFile file_;
  std::unordered_map<std::uint64_t, StoredCurve> curves_;  // by their groups' offsets
  std::vector<NameGroup> all_;
  std::vector<NameGroup> of_name_;
};

}  // namespace

Point Point::of(const Row& row, Series series) noexcept {
  Point point{.step = row.step, .tag = tag_of(row.call, row.attributes, row.flags)};
  if (series == Series::stats) {
    point.body = row.body;
  } else {
    point.body[0] = std::bit_cast<std::uint64_t>(row.slice().value);
  }
  return point;
}

std::optional<NameIndex> NameIndex::open(const fs::path& attempt, const LedgerEntry& entry) {
  if (entry.state != SegmentState::sealed) return std::nullopt;
  if (!entry.commit.has(Commit::compact)) {
    auto source = open_index_file(attempt, entry);
    return source ? std::optional(NameIndex(std::move(source))) : std::nullopt;
  }
  fs::path path = attempt / segment_file_name(entry.locator);
  Fd fd = open_if_exists(path);
  auto directory = fd ? Directory::read(fd, path, entry.locator, entry.commit) : std::nullopt;
  if (!directory) return std::nullopt;
  return NameIndex(std::make_shared<CompactIndex>(std::move(fd), std::move(path),
                                                  entry.locator.series, std::move(*directory)));
}

}  // namespace tensortap::detail
