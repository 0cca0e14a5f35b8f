#include "format/index_file.h"

#include <unordered_map>
#include <utility>

#include "format/checksum.h"
#include "format/file_io.h"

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
    append_bytes(out, std::as_bytes(std::span(name)));
    append_bytes(out, std::as_bytes(std::span(mode)));
    const std::size_t header_size = out.size() - start;
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const auto bytes = columns.at(i).bytes();
      header.columns.at(i) = columns.at(i).even();
      if (bytes.empty()) continue;
      header.stored_columns |= std::uint64_t{1} << i;
      header.columns.at(i) = {base + out.size(), checksum(bytes.data(), bytes.size())};
      append_bytes(out, bytes);
    }
    std::memcpy(&out[start], &header, sizeof header);
    header.checksum = header_checksum(std::span(out).subspan(start, header_size));
    std::memcpy(&out[start], &header, sizeof header);
  }
};

/// Nothing if a row is damaged.
std::optional<std::vector<GroupBuilder>> gather_groups(const Segment& segment) {
  constexpr std::size_t columns = first_body_column + 1;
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

class IndexFile final : public NameIndex::Source {
 public:
  IndexFile(Fd fd, fs::path path, std::uint64_t file_size, std::vector<NameGroup> groups)
      : fd_(std::move(fd)),
        path_(std::move(path)),
        file_size_(file_size),
        groups_(std::move(groups)) {}

  std::span<const NameGroup> groups() override { return groups_; }
  std::span<const NameGroup> candidates(std::string_view name) override {
    return std::ranges::equal_range(groups_, checksum(name.data(), name.size()), {},
                                    &NameGroup::name_hash);
  }
  std::optional<NameIndex::Details> details(const NameGroup& group) override;
  bool read(const NameGroup& group, const NameIndex::Details& details, unsigned words,
            std::vector<Point>& points) override;

 private:
  Fd fd_;
  fs::path path_;
  std::uint64_t file_size_;
  std::vector<NameGroup> groups_;  // by name_hash
};

std::optional<NameIndex::Details> IndexFile::details(const NameGroup& group) {
  constexpr std::size_t usual_texts = 256;
  using GroupHeader = NameIndex::GroupHeader;
  NameIndex::Details details;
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

bool IndexFile::read(const NameGroup& group, const NameIndex::Details& details, unsigned words,
                     std::vector<Point>& points) {
  points.resize(group.records);
  std::vector<std::uint64_t> stored;
  for (std::size_t i = 0; i < NameIndex::column_count; ++i) {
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

}  // namespace

void write_index_file(const Segment& segment) {
  if (segment.commit().used.rows < min_indexed_rows) return;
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
  for (const NameGroup& group : groups) append_bytes(bytes, bytes_of(group).first(group_size));
  file.write(0, bytes_of(IndexHeader{.commit_checksum = segment.commit().checksum,
                                     .group_count = groups.size(),
                                     .groups_checksum = checksum(bytes.data(), bytes.size())}));
  file.write(sizeof(IndexHeader), bytes);
  file.publish(false);
}

std::shared_ptr<NameIndex::Source> open_index_file(const fs::path& attempt,
                                                   const LedgerEntry& entry) {
  const std::uint64_t rows = entry.commit.used.rows;
  if (rows < min_indexed_rows) return nullptr;
  fs::path path = attempt / name_index_file_name(entry.locator);
  Fd fd = open_if_exists(path);
  if (!fd) return nullptr;
  const std::uint64_t file_size = size_of(fd, path);
  IndexHeader header;
  if (read_at(fd, path, 0, writable_bytes_of(header)) != sizeof header ||
      header.magic != index_magic || header.commit_checksum != entry.commit.checksum ||
      header.group_count > file_size / group_size) {
    return nullptr;
  }
  std::vector<std::byte> bytes(header.group_count * group_size);
  read_at(fd, path, sizeof header, bytes);
  if (checksum(bytes.data(), bytes.size()) != header.groups_checksum) return nullptr;
  std::vector<NameGroup> groups(header.group_count, {.kind = kind_of(entry.locator.series)});
  // An even column takes no room, so the file's size does not bound its length.
  constexpr std::uint64_t most_records = std::uint64_t{1} << 21U;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    NameGroup& group = groups[i];
    std::memcpy(writable_bytes_of(group).data(), &bytes[i * group_size], group_size);
    if (group.records > std::min(rows, most_records) || group.offset > file_size) return nullptr;
  }
  return std::make_shared<IndexFile>(std::move(fd), std::move(path), file_size, std::move(groups));
}

}  // namespace tensortap::detail
