#include "tensortap/storage/ledger.h"

#include <charconv>
#include <tuple>

#include "format/checksum.h"
#include "format/file_io.h"
#include "tensortap/storage/segment.h"

namespace tensortap::detail {
namespace fs = std::filesystem;
namespace {

constexpr std::array<char, 8> ledger_magic{'T', 'T', 'A', 'P', 'L', 'D', 'G', '2'};
constexpr std::array<char, 8> format_1_magic{'T', 'T', 'A', 'P', 'L', 'D', 'G', '\n'};

// The entries follow it, series by series. The tail is the seqs refused in part, then the removals.
struct Header {
  std::array<char, 8> magic = ledger_magic;
  std::uint64_t generation = 0;
  std::array<std::uint64_t, series_count> next_number{};
  std::uint64_t refused = 0;
  std::array<std::uint64_t, series_count> refused_position{};
  std::uint64_t refused_in_part = 0;
  std::uint64_t entry_count = 0;
  std::uint64_t entries_checksum = 0;
  std::uint64_t tail_size = 0;
  std::uint64_t tail_checksum = 0;
  std::uint64_t checksum = 0;
};

// Format 1 lacks the words from the summaries' next number up to `entry_count`.
constexpr std::size_t format_1_gap =
    offsetof(Header, next_number) + (slot_of(Series::summaries) * sizeof(std::uint64_t));
constexpr std::size_t format_1_gap_size = offsetof(Header, entry_count) - format_1_gap;

std::size_t stored_size(const Header& header) {
  return sizeof header - (header.magic == format_1_magic ? format_1_gap_size : 0);
}

// Its name, mode and reason follow it.
struct Removal {
  StepRange steps;
  std::uint64_t count = 0;
  std::uint32_t kind = 0;
  std::array<std::uint32_t, 3> text_sizes{};
};

std::string encode_tail(const Ledger& ledger) {
  std::string bytes;
  for (const std::uint64_t& seq : ledger.refused_in_part) {
    bytes.append(reinterpret_cast<const char*>(&seq), sizeof seq);
  }

  const auto size = [](const std::string& text) { return static_cast<std::uint32_t>(text.size()); };
  for (const Gap& gap : ledger.removed) {
    const Removal removal{{gap.first_step, gap.last_step},
                          gap.count,
                          static_cast<std::uint32_t>(gap.kind),
                          {size(gap.name), size(gap.mode), size(gap.reason)}};
    bytes.append(reinterpret_cast<const char*>(&removal), sizeof removal);
    bytes.append(gap.name).append(gap.mode).append(gap.reason);
  }
  return bytes;
}

bool decode_tail(std::string_view bytes, std::uint64_t seqs, Ledger& ledger) {
  if (seqs > bytes.size() / sizeof(std::uint64_t)) return false;
  for (; seqs > 0; --seqs, bytes.remove_prefix(sizeof(std::uint64_t))) {
    std::memcpy(&ledger.refused_in_part.emplace_back(), bytes.data(), sizeof(std::uint64_t));
  }
  while (!bytes.empty()) {
    Removal removal;
    if (bytes.size() < sizeof removal) return false;
    std::memcpy(writable_bytes_of(removal).data(), bytes.data(), sizeof removal);
    bytes.remove_prefix(sizeof removal);
    if (removal.kind > std::numeric_limits<std::uint8_t>::max()) return false;
    Gap gap;
    gap.kind = static_cast<Kind>(removal.kind);
    gap.first_step = removal.steps.first;
    gap.last_step = removal.steps.last;
    gap.count = removal.count;
    const std::array texts{&gap.name, &gap.mode, &gap.reason};
    for (std::size_t i = 0; i < texts.size(); ++i) {
      if (bytes.size() < removal.text_sizes.at(i)) return false;
      *texts.at(i) = bytes.substr(0, removal.text_sizes.at(i));
      bytes.remove_prefix(removal.text_sizes.at(i));
    }
    ledger.removed.push_back(std::move(gap));
  }
  return true;
}

std::optional<Header> read_header(const Fd& fd, const fs::path& path) {
  Header header;
  const auto bytes = writable_bytes_of(header);
  const std::size_t got = read_at(fd, path, 0, bytes);
  const std::uint64_t expected = checksum(&header, stored_size(header) - sizeof header.checksum);
  if (header.magic == format_1_magic) {
    std::ranges::copy_backward(bytes.first(stored_size(header)).subspan(format_1_gap), bytes.end());
    std::ranges::fill(bytes.subspan(format_1_gap, format_1_gap_size), std::byte{});
  } else if (header.magic != ledger_magic) {
    return std::nullopt;
  }
  if (got < stored_size(header) || header.checksum != expected) return std::nullopt;
  return header;
}

bool makes_sense(const LedgerEntry& entry) {
  if (slot_of(entry.locator.series) >= series_count) return false;
  if (entry.state == SegmentState::expired || entry.state == SegmentState::lost) return true;
  return entry.state <= SegmentState::sealed && is_valid(entry.locator) &&
         entry.commit.used.within(entry.locator.capacity);
}

std::optional<Ledger> parse_ledger(const Fd& fd, const fs::path& path, LedgerPart part) {
  const std::optional<Header> header = read_header(fd, path);
  const std::uint64_t size = size_of(fd, path);
  if (!header || header->entry_count > size / sizeof(LedgerEntry)) return std::nullopt;
  std::vector<LedgerEntry> entries(header->entry_count);
  const auto bytes = std::as_writable_bytes(std::span(entries));
  if (read_at(fd, path, stored_size(*header), bytes) != bytes.size() ||
      checksum(bytes.data(), bytes.size()) != header->entries_checksum) {
    return std::nullopt;
  }
  Ledger ledger;
  ledger.generation = header->generation;
  ledger.next_number = header->next_number;
  ledger.refused = header->refused;
  ledger.refused_position = header->refused_position;
  for (const LedgerEntry& entry : entries) {
    if (!makes_sense(entry)) return std::nullopt;
    ledger.of(entry.locator.series).push_back(entry);
  }
  if (part == LedgerPart::all) {
    std::string tail(std::min(header->tail_size, size), '\0');
    read_at(fd, path, stored_size(*header) + bytes.size(), std::as_writable_bytes(std::span(tail)));
    ledger.damaged = checksum(tail.data(), tail.size()) != header->tail_checksum ||
                     !decode_tail(tail, header->refused_in_part, ledger);
  }
  return ledger;
}

/// Stands for whatever came between two segments, either of which may be null.
LedgerEntry lost_between(Series series, const LedgerEntry* before, const LedgerEntry* after) {
  LedgerEntry lost;
  lost.state = SegmentState::lost;
  lost.locator.series = series;
  lost.commit.steps = {};
  if (before != nullptr) {
    lost.locator.number = before->locator.number + 1;
    lost.commit.begin_position = lost.commit.end_position = before->commit.end_position;
    lost.commit.stored = before->commit.stored;
    lost.commit.steps.first = before->commit.steps.last;
  }
  if (after != nullptr) {
    lost.commit.end_position = after->commit.begin_position;
    lost.commit.steps.last = std::max(after->commit.steps.first, lost.commit.steps.first);
  }
  return lost;
}

/// Orders the segments, leaves out those that a thinned or compact one stands for, and marks the
/// holes.
std::vector<LedgerEntry> chain(Series series, std::vector<LedgerEntry> found,
                               std::uint64_t next_number) {
  std::ranges::sort(found, [](const LedgerEntry& a, const LedgerEntry& b) {
    return std::tie(a.commit.begin_position, b.commit.end_position, b.locator.number) <
           std::tie(b.commit.begin_position, a.commit.end_position, a.locator.number);
  });
  std::vector<LedgerEntry> entries;
  std::uint64_t position = 0;
  std::uint64_t readable_below = 0;
  const auto last = [&] { return entries.empty() ? nullptr : &entries.back(); };
  for (const LedgerEntry& entry : found) {
    readable_below = std::max(readable_below, entry.locator.number + 1);
    if (entry.commit.begin_position < position || entry.commit.used.rows == 0) continue;
    if (entry.commit.has(Commit::thinned) && !entry.commit.has(Commit::sealed)) continue;
    if (entry.commit.begin_position > position) {
      entries.push_back(lost_between(series, last(), &entry));
    }
    entries.push_back(entry);
    position = entry.commit.end_position;
  }
  if (readable_below < next_number) entries.push_back(lost_between(series, last(), nullptr));
  return entries;
}

Ledger survey_folder(const fs::path& attempt) {
  Ledger ledger;
  for (const fs::path& file : list_folder(attempt)) {
    const auto name = parse_segment_name(file);
    if (!name || file.extension() != ".h5") continue;
    std::uint64_t& next = ledger.next_number.at(slot_of(name->series));
    next = std::max(next, name->number + 1);
    const auto entry = describe_segment(file);
    if (entry && file.filename() == segment_file_name(entry->locator)) {
      ledger.of(name->series).push_back(*entry);
    }
  }
  for (const Series series : every_series) {
    ledger.of(series) =
        chain(series, std::move(ledger.of(series)), ledger.next_number.at(slot_of(series)));
  }
  return ledger;
}

}  // namespace

Ledger read_ledger(const fs::path& attempt, LedgerPart part) {
  const fs::path path = attempt / ledger_file_name;
  Fd fd;
  // Twice, since on NFS a ledger that is replaced meanwhile gives a part of each.
  for (const bool again : {false, true}) {
    fd = open_if_exists(path);
    auto ledger = fd ? parse_ledger(fd, path, part) : std::nullopt;
    if (ledger && (again || !ledger->damaged)) return std::move(*ledger);
  }
  Ledger ledger = survey_folder(attempt);
  // A listing that raced the first segments may have missed some.
  if (!fd && read_ledger_generation(attempt) != 0) return read_ledger(attempt, part);
  ledger.damaged = static_cast<bool>(fd);
  return ledger;
}

std::uint64_t read_ledger_generation(const fs::path& attempt) {
  const fs::path path = attempt / ledger_file_name;
  const Fd fd = open_if_exists(path);
  return fd ? read_header(fd, path).value_or(Header{}).generation : 0;
}

void write_ledger(const fs::path& attempt, Ledger& ledger, bool fsync) {
  std::vector<LedgerEntry> entries;
  for (const auto& series : ledger.entries) {
    entries.insert(entries.end(), series.begin(), series.end());
  }
  const auto bytes = std::as_bytes(std::span(entries));
  const std::string tail = encode_tail(ledger);
  Header header{.generation = ++ledger.generation,
                .next_number = ledger.next_number,
                .refused = ledger.refused,
                .refused_position = ledger.refused_position,
                .refused_in_part = ledger.refused_in_part.size(),
                .entry_count = entries.size(),
                .entries_checksum = checksum(bytes.data(), bytes.size()),
                .tail_size = tail.size(),
                .tail_checksum = checksum(tail.data(), tail.size())};
  header.checksum = checksum_of(header);

  DraftFile file(attempt / ledger_file_name);
  file.write(0, bytes_of(header));
  file.write(sizeof header, bytes);
  file.write(sizeof header + bytes.size(), std::as_bytes(std::span(tail)));
  file.publish(fsync);
}

std::optional<SegmentName> parse_segment_name(const fs::path& file) {
  const std::string name = file.filename();
  const std::size_t dash = name.find('-');
  if (dash == std::string::npos) return std::nullopt;
  for (const Series series : every_series) {
    if (std::string_view(name).substr(0, dash) != series_name(series)) continue;
    Locator locator;
    locator.series = series;
    std::from_chars(name.data() + dash + 1, name.data() + name.size(), locator.number);
    if (name == segment_file_name(locator) || name == name_index_file_name(locator)) {
      return SegmentName{series, locator.number};
    }
  }
  return std::nullopt;
}

std::optional<LedgerEntry> describe_segment(const fs::path& file) {
  const Fd fd = open_if_exists(file);
  if (!fd) return std::nullopt;
  LedgerEntry entry;
  read_at(fd, file, 0, writable_bytes_of(entry.locator));
  if (!is_valid(entry.locator)) return std::nullopt;
  const std::optional<Commit> commit = read_commit(fd, file, entry.locator);
  if (!commit) return std::nullopt;
  entry.commit = *commit;
  entry.state = commit->has(Commit::sealed) ? SegmentState::sealed : SegmentState::open;
  entry.thinnings = commit->has(Commit::thinned) ? 1 : 0;
  return entry;
}

void refresh_folder(const fs::path& attempt) { open_if_exists(attempt); }

Commit latest_commit(const fs::path& attempt, const LedgerEntry& entry) {
  if (entry.state != SegmentState::open) return entry.commit;
  const fs::path path = attempt / segment_file_name(entry.locator);
  const Fd fd = open_if_exists(path);
  return fd ? read_commit(fd, path, entry.locator).value_or(entry.commit) : entry.commit;
}

}  // namespace tensortap::detail
