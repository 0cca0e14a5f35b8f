#include "tensortap/storage/name_index.h"

#include <unordered_map>

#include "format/checksum.h"
#include "format/file_io.h"
#include "format/summary_writer.h"
#include "tensortap/storage/segment.h"

namespace tensortap::detail {
namespace fs = std::filesystem;
namespace {

constexpr std::array<char, 8> index_magic{'T', 'T', 'A', 'P', 'I', 'D', 'X', '1'};

// The groups follow it.
struct IndexHeader {
  std::array<char, 8> magic = index_magic;
  std::uint64_t commit_checksum = 0;  // ties it to its segment
  std::uint64_t group_count = 0;
  std::uint64_t groups_checksum = 0;
};

// The file holds this much of each group. The kind is that of its series.
constexpr std::size_t group_size = offsetof(NameGroup, kind);
static_assert(group_size == 48);

using Words = std::array<std::uint64_t, NameIndex::column_count>;
constexpr std::size_t first_body_column = offsetof(Point, body) / sizeof(std::uint64_t);

void append(std::vector<std::byte>& out, std::span<const std::byte> bytes) {
  out.insert(out.end(), bytes.begin(), bytes.end());
}

std::uint64_t header_checksum(std::span<const std::byte> header_and_texts) {
  const auto rest = header_and_texts.subspan(sizeof(std::uint64_t));
  return checksum(rest.data(), rest.size());
}

/// One column in the making. It takes no memory for as long as it rises evenly.
class ColumnBuilder {
 public:
  void add(std::uint64_t word, std::uint64_t place) {
    if (place == 0) first_ = word;
    if (place == 1) stride_ = word - first_;
    if (words_.empty()) {
      if (word == first_ + (place * stride_)) return;
      for (std::uint64_t i = 0; i < place; ++i) words_.push_back(first_ + (i * stride_));
    }
    words_.push_back(word);
  }
  [[nodiscard]] std::uint64_t at(std::uint64_t place) const {
    return words_.empty() ? first_ + (place * stride_) : words_[place];
  }
  [[nodiscard]] NameIndex::Column even() const { return {first_, stride_}; }
  [[nodiscard]] std::span<const std::byte> bytes() const {
    return std::as_bytes(std::span(words_));
  }

 private:
  std::uint64_t first_ = 0;
  std::uint64_t stride_ = 0;
  std::vector<std::uint64_t> words_;
};

struct GroupBuilder {
  NameGroup group;
  std::array<ColumnBuilder, NameIndex::column_count> columns;

  /// Appends its header, texts and columns to `out`, which will lie at `base` in the file.
  void encode(const SegmentTexts& texts, std::uint64_t base, std::vector<std::byte>& out) {
    const std::string_view name = texts.text(group.name).value_or("");
    const std::string_view mode = texts.text(group.mode).value_or("");
    const std::size_t start = out.size();
    group.name_hash = checksum(name.data(), name.size());
    group.offset = base + start;

    NameIndex::GroupHeader header;
    header.name_size = static_cast<std::uint32_t>(name.size());
    header.mode_size = static_cast<std::uint32_t>(mode.size());
    out.resize(start + sizeof header);
    append(out, std::as_bytes(std::span(name)));
    append(out, std::as_bytes(std::span(mode)));
    const std::size_t header_size = out.size() - start;
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const auto bytes = columns.at(i).bytes();
      header.columns.at(i) = columns.at(i).even();
      if (bytes.empty()) continue;
      header.stored_columns |= std::uint64_t{1} << i;
      header.columns.at(i) = {base + out.size(), checksum(bytes.data(), bytes.size())};
      append(out, bytes);
    }
    std::memcpy(&out[start], &header, sizeof header);
    header.checksum = header_checksum(std::span(out).subspan(start, header_size));
    std::memcpy(&out[start], &header, sizeof header);
  }
};

/// Nothing if a row is damaged.
std::optional<std::vector<GroupBuilder>> gather_groups(const Segment& segment) {
  const std::size_t columns =
      segment.series() == Series::stats ? NameIndex::column_count : first_body_column + 1;
  std::vector<GroupBuilder> builders;
  std::unordered_map<std::uint64_t, std::uint32_t> places;
  IdMap latest;  // 1 + the place of each name's latest group, which is nearly always the next too
  const auto add = [&](const Row& row, std::uint64_t number) {
    if (row.has(Row::partial)) return;
    std::uint32_t place = latest.get(row.name);
    if (place == 0 || builders[place - 1].group.mode != row.mode) {
      std::uint32_t& known = places[std::uint64_t{row.name} << 32U | row.mode];
      if (known == 0) {
        builders.push_back({{.name = row.name, .mode = row.mode}, {}});
        known = static_cast<std::uint32_t>(builders.size());
      }
      place = known;
      latest.set(row.name, place);
    }
    GroupBuilder& builder = builders[place - 1];
    const auto words = std::bit_cast<Words>(Point::of(row, segment.series()));
    for (std::size_t i = 0; i < columns; ++i) {
      builder.columns[i].add(words[i], builder.group.records);
    }
    ++builder.group.records;
    builder.group.last_row = static_cast<std::uint32_t>(number);
    builder.group.steps.include(row.step);
  };
  bool damaged = false;
  segment.scan({}, add, [&](const Fault&) { damaged = true; });
  if (damaged) return std::nullopt;
  return builders;
}

/// `groups` are in the index's order, and `builders` in the file's.
void append_summary(const Segment& segment, std::span<const GroupBuilder> builders,
                    std::span<const NameGroup> groups, const DraftFile& file,
                    std::uint64_t offset) {
  const auto blocks = SummaryBlocks::of(segment.series(), segment.commit(), groups.size());
  if (!blocks) return;
  SummaryWriter summary(segment.series(), segment.commit(), *blocks, groups.size());
  std::vector<Point> points;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    const GroupBuilder& builder = *std::ranges::lower_bound(
        builders, groups[group].offset, {}, [](const auto& each) { return each.group.offset; });
    points.resize(builder.group.records);
    for (std::size_t place = 0; place < points.size(); ++place) {
      Words words{};
      for (std::size_t i = 0; i < words.size(); ++i) words[i] = builder.columns[i].at(place);
      points[place] = std::bit_cast<Point>(words);
    }
    summary.add(group, points);
  }
  summary.write(file, offset);
}

}  // namespace

Point Point::of(const Row& row, Series series) noexcept {
  const std::uint32_t attributes = std::min(row.attributes, 0xFFFFFFU);
  Point point{.step = row.step,
              .tag = std::uint64_t{row.call} << 32U | attributes << 8U | row.flags};
  if (series == Series::stats) {
    point.body = row.body;
  } else {
    point.body[0] = std::bit_cast<std::uint64_t>(row.slice().value);
  }
  return point;
}

void write_name_index(const Segment& segment) {
  if (segment.commit().used.rows < min_indexed_rows || segment.series() == Series::summaries)
    return;
  auto builders = gather_groups(segment);
  if (!builders) return;

  DraftFile file(segment.path().parent_path() / name_index_file_name(segment.locator()));
  std::vector<NameGroup> groups;
  std::vector<std::byte> pending;
  std::uint64_t offset = sizeof(IndexHeader) + (builders->size() * group_size);
  for (GroupBuilder& builder : *builders) {
    builder.encode(segment.texts(), offset, pending);
    groups.push_back(builder.group);
    if (pending.size() < max_slice_bytes && &builder != &builders->back()) continue;
    file.write(offset, pending);
    offset += pending.size();
    pending.clear();
  }
  std::ranges::sort(groups, {}, &NameGroup::name_hash);
  std::vector<std::byte> bytes;
  for (const NameGroup& group : groups) append(bytes, bytes_of(group).first(group_size));
  file.write(0, bytes_of(IndexHeader{.commit_checksum = segment.commit().checksum,
                                     .group_count = groups.size(),
                                     .groups_checksum = checksum(bytes.data(), bytes.size())}));
  file.write(sizeof(IndexHeader), bytes);
  append_summary(segment, *builders, groups, file, offset);
  file.publish(false);
}

std::optional<NameIndex> NameIndex::open(const fs::path& attempt, const LedgerEntry& entry) {
  const std::uint64_t rows = entry.commit.used.rows;
  if (entry.state != SegmentState::sealed || rows < min_indexed_rows) return std::nullopt;
  NameIndex index;
  index.path_ = attempt / name_index_file_name(entry.locator);
  index.fd_ = open_if_exists(index.path_);
  if (!index.fd_) return std::nullopt;
  index.file_size_ = size_of(index.fd_, index.path_);
  IndexHeader header;
  if (read_at(index.fd_, index.path_, 0, writable_bytes_of(header)) != sizeof header ||
      header.magic != index_magic || header.commit_checksum != entry.commit.checksum ||
      header.group_count > index.file_size_ / group_size) {
    return std::nullopt;
  }
  std::vector<std::byte> bytes(header.group_count * group_size);
  read_at(index.fd_, index.path_, sizeof header, bytes);
  if (checksum(bytes.data(), bytes.size()) != header.groups_checksum) return std::nullopt;
  index.groups_.resize(header.group_count, {.kind = kind_of(entry.locator.series)});
  for (std::size_t i = 0; i < index.groups_.size(); ++i) {
    std::memcpy(writable_bytes_of(index.groups_[i]).data(), &bytes[i * group_size], group_size);
  }
  // An even column takes no room, so the file's size does not bound its length.
  constexpr std::uint64_t most_records = std::uint64_t{1} << 21U;
  for (const NameGroup& group : index.groups_) {
    if (group.records > std::min(rows, most_records) || group.offset > index.file_size_) {
      return std::nullopt;
    }
  }
  return index;
}

std::span<const NameGroup> NameIndex::candidates(std::string_view name) const {
  return std::ranges::equal_range(groups_, checksum(name.data(), name.size()), {},
                                  &NameGroup::name_hash);
}

std::optional<NameIndex::Details> NameIndex::details(const NameGroup& group) const {
  constexpr std::size_t usual_texts = 256;
  Details details;
  std::string stored(sizeof(GroupHeader) + usual_texts, '\0');
  const auto bytes = [&] { return std::as_writable_bytes(std::span(stored)); };
  std::size_t got = read_at(fd_, path_, group.offset, bytes());
  std::memcpy(writable_bytes_of(details.header).data(), stored.data(), sizeof(GroupHeader));
  const GroupHeader& header = details.header;
  const std::uint64_t size = sizeof header + header.name_size + header.mode_size;
  if (size > file_size_) return std::nullopt;
  stored.resize(size);
  if (got < size) got = read_at(fd_, path_, group.offset, bytes());
  if (got < size || header_checksum(bytes()) != header.checksum) return std::nullopt;
  details.name = stored.substr(sizeof header, header.name_size);
  details.mode = stored.substr(sizeof header + header.name_size);
  return details;
}

bool NameIndex::read(const NameGroup& group, const Details& details, unsigned words,
                     std::vector<Point>& points) const {
  points.resize(group.records);
  std::vector<std::uint64_t> stored;
  for (std::size_t i = 0; i < column_count; ++i) {
    if (i >= first_body_column && (words >> (i - first_body_column) & 1U) == 0) continue;
    const auto put = [&](Point& point, std::uint64_t word) {
      std::memcpy(writable_bytes_of(point).data() + (i * sizeof word), &word, sizeof word);
    };
    const auto [first_or_offset, stride_or_checksum] = details.header.columns.at(i);
    if ((details.header.stored_columns >> i & 1U) == 0) {
      for (std::size_t place = 0; place < points.size(); ++place) {
        put(points[place], first_or_offset + (place * stride_or_checksum));
      }
      continue;
    }
    stored.resize(group.records);
    const auto bytes = std::as_writable_bytes(std::span(stored));
    if (first_or_offset > file_size_ ||
        read_at(fd_, path_, first_or_offset, bytes) != bytes.size() ||
        checksum(bytes.data(), bytes.size()) != stride_or_checksum) {
      return false;
    }
    for (std::size_t place = 0; place < points.size(); ++place) put(points[place], stored[place]);
  }
  return true;
}

}  // namespace tensortap::detail
