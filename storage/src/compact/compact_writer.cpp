#include "compact/compact_writer.h"

#include <malloc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <string>
#include <utility>

#include "format/checksum.h"
#include "format/summary_writer.h"
#include "read/compact_file.h"
#include "tensortap/error.h"
#include "tensortap/rundir/run_folder.h"
#include "tensortap/storage/encoding.h"

namespace tensortap::detail {
namespace {

// Looking up one name inflates one such chunk.
constexpr std::size_t curve_chunk_bytes = std::size_t{16} << 10U;
constexpr std::size_t text_chunk_bytes = std::size_t{64} << 10U;
constexpr std::size_t smallest_compressed_summary = 256;

void extend(Stretch& stretch, const Row& row, std::uint64_t number) {
  ++stretch.rows;
  if (row.has(Row::partial)) return;
  ++stretch.records;
  stretch.last_row = static_cast<std::uint32_t>(number);
  stretch.steps.include(row.step);
}

}  // namespace

CompactWriter::CompactWriter(const std::filesystem::path& attempt, SegmentName name,
                             std::uint64_t block_rows, std::uint64_t most_rows)
    : path_(attempt / segment_file_name(name)),
      locator_{.version = format_version, .series = name.series, .number = name.number},
      chunks_(path_),
      heap_(path_) {
  directory_.block_rows =
      std::max<std::uint64_t>(block_rows / records_per_chunk, 1) * records_per_chunk;
  directory_.of(Table::records).element_size = row_size(name.series);
  block_.reserve(std::min(most_rows, directory_.block_rows));
}

void CompactWriter::note_origins(const Segment& segment) {
  for (const Origin& origin : segment.origins()) {
    directory_.origins.push_back({origin.begin_position, commit_.used.rows + origin.first_row});
  }
}

void CompactWriter::add(const Segment& segment, Row row, std::uint64_t number) {
  constexpr std::uint64_t any = std::numeric_limits<std::uint64_t>::max();
  if (locator_.series != Series::stats) move_slice(segment, row, number);
  row.shape = texts_.add(segment.texts(), row, {any, any, any, any}, commit_.used);
  note_row(commit_, row);

  const std::uint32_t curve = curve_of(row);
  const std::uint64_t block_first = commit_.used.rows - block_.size();
  std::vector<Stretch>& stretches = curves_[curve].stretches;
  if (stretches.empty() || stretches.back().first < block_first) {
    stretches.push_back({.first = static_cast<std::uint32_t>(block_first),
                         .name = row.name,
                         .mode = row.mode,
                         .kind = static_cast<std::uint64_t>(kind_of(locator_.series, row))});
  }
  extend(stretches.back(), row, commit_.used.rows++);
  block_.emplace_back(std::bit_cast<RowWords>(row))[0] = curve;
  if (block_.size() == directory_.block_rows) flush_block();
}

std::uint32_t CompactWriter::curve_of(const Row& row) {
  const CurveKey key{row.name, row.mode, kind_of(locator_.series, row)};
  const std::uint32_t latest = latest_curve_.get(row.name);
  if (latest != 0 && curves_[latest - 1].key == key) return latest - 1;
  const auto [found, is_new] =
      curve_numbers_.try_emplace(key, static_cast<std::uint32_t>(curves_.size()));
  if (is_new) curves_.push_back({key});
  latest_curve_.set(row.name, found->second + 1);
  return found->second;
}

void CompactWriter::move_slice(const Segment& segment, Row& row, std::uint64_t number) {
  if (row.lives_in_value()) return;
  if (!segment.read_stored(row, slice_)) {
    segment.fault_at(row, number, "its bytes fail their checksum").raise();
  }
  Slice slice = row.slice();
  const std::size_t start = pending_heap_.size();
  if (locator_.series == Series::summaries && row.encoding == Encoding::raw &&
      slice_.size() >= smallest_compressed_summary &&
      encode(Encoding::zstd, encoded_dtype(locator_.series, row), slice_, pending_heap_)) {
    row.encoding = Encoding::zstd;
    slice.size = pending_heap_.size() - start;
    slice.hash = checksum(&pending_heap_[start], slice.size);
  } else {
    append_bytes(pending_heap_, slice_);
  }
  slice.offset = std::exchange(commit_.used.heap, commit_.used.heap + slice.size);
  row.set_slice(slice);
  if (pending_heap_.size() < max_slice_bytes) return;
  heap_.append(pending_heap_);
  pending_heap_.clear();
}

void CompactWriter::flush_block() {
  const std::uint64_t block_first = commit_.used.rows - block_.size();
  std::vector<std::uint32_t> next_place(curves_.size());
  std::uint32_t place = 0;
  for (std::size_t curve = 0; curve < curves_.size(); ++curve) {
    Stretch& stretch = curves_[curve].stretches.back();
    if (stretch.first < block_first) continue;
    stretch.first += place;
    next_place[curve] = std::exchange(place, place + stretch.rows);
  }
  std::vector<std::uint32_t> order(block_.size());
  for (std::uint32_t i = 0; i < block_.size(); ++i) {
    order[next_place[block_[i][0]]++] = i;
    block_[i][0] = block_first + i;
  }
  TableLayout& records = directory_.of(Table::records);
  records.count = commit_.used.rows;
  records.per_chunk = std::min(records.count, records_per_chunk);
  for (std::size_t first = 0; first < order.size(); first += records_per_chunk) {
    write_chunk(std::span(order).subspan(first, std::min(records_per_chunk, order.size() - first)));
  }
  block_.clear();
}

void CompactWriter::write_chunk(std::span<const std::uint32_t> order) {
  TableLayout& records = directory_.of(Table::records);
  const std::size_t words = word_at(records.element_size);
  const std::size_t stride = order.size() + 8;  // so that the columns use different cache sets
  columns_.resize(words * stride);
  const RowWords first = block_[order.front()];
  RowWords varying{};
  StepRange steps = StepRange::none();
  for (std::size_t i = 0; i < order.size(); ++i) {
    const RowWords& row = block_[order[i]];
    for (std::size_t word = 0; word < words; ++word) {
      columns_[(word * stride) + i] = row[word];
      varying[word] |= row[word] ^ first[word];
    }
    steps.include(static_cast<std::int64_t>(row[word_at(offsetof(Row, step))]));
  }

  deflater_.begin(records.per_chunk);
  std::array<std::uint8_t, records_per_chunk> plane{};
  for (std::size_t byte = 0; byte < records.element_size; ++byte) {
    const std::size_t word = word_at(byte);
    const std::size_t shift = 8 * (byte % sizeof(std::uint64_t));
    if (static_cast<std::uint8_t>(varying[word] >> shift) == 0) {
      planes_.push_back(deflater_.add_constant(static_cast<std::byte>(first[word] >> shift)));
      continue;
    }
    const std::uint64_t* column = &columns_[word * stride];
    for (std::size_t i = 0; i < order.size(); ++i) {
      plane[i] = static_cast<std::uint8_t>(column[i] >> shift);
    }
    planes_.push_back(deflater_.add(std::as_bytes(std::span(plane).first(order.size()))));
  }
  const auto bytes = deflater_.finish();
  const auto starts = std::as_bytes(std::span(planes_).last(records.element_size));
  records.chunks.push_back({chunks_.append(bytes), bytes.size(), records_checksum(bytes, starts)});
  directory_.chunk_steps.push_back(steps);
}

void CompactWriter::write_table(Table table, std::span<const std::byte> elements,
                                std::size_t element_size, std::size_t per_chunk) {
  TableLayout& layout = directory_.of(table);
  layout.element_size = element_size;
  layout.count += elements.size() / element_size;
  layout.per_chunk = std::clamp<std::uint64_t>(layout.count, 1, per_chunk);
  std::vector<std::byte> padded;
  for (const std::size_t size = layout.per_chunk * element_size; !elements.empty();) {
    const auto part = elements.first(std::min(size, elements.size()));
    elements = elements.subspan(part.size());
    padded.assign(part.begin(), part.end());
    padded.resize(size);
    const std::vector<std::byte> bytes = deflate_chunk(padded, element_size);
    layout.chunks.push_back(
        {chunks_.append(bytes), bytes.size(), checksum(bytes.data(), bytes.size())});
  }
}

void CompactWriter::write_curves() {
  const SegmentTexts texts(texts_.pending_rows(), texts_.pending_bytes(), commit_.used.texts);
  const auto text = [&](std::uint32_t id) { return texts.text(id).value_or(""); };
  std::ranges::sort(curves_, {}, [&](const Curve& curve) {
    return std::pair(text(std::get<0>(curve.key)), curve.key);
  });
  std::size_t name_width = 1;
  std::size_t mode_width = 1;
  for (const Curve& curve : curves_) {
    name_width = std::max(name_width, text(std::get<0>(curve.key)).size());
    mode_width = std::max(mode_width, text(std::get<1>(curve.key)).size());
  }
  directory_.name_width = name_width;
  const std::size_t element_size = sizeof(Stretch) + name_width + mode_width;
  const std::size_t per_chunk = std::max<std::size_t>(curve_chunk_bytes / element_size, 16);

  std::string elements;
  const auto pad = [](std::string& out, std::string_view part, std::size_t width) {
    out.append(part).append(width - part.size(), '\0');
  };
  const auto flush = [&] {
    write_table(Table::curves, std::as_bytes(std::span(elements)), element_size, per_chunk);
    elements.clear();
  };
  for (const Curve& curve : curves_) {
    for (Stretch stretch : curve.stretches) {
      const std::string_view name = text(stretch.name);
      const std::string_view mode = text(stretch.mode);
      stretch.name_size = static_cast<std::uint32_t>(name.size());
      stretch.mode_size = static_cast<std::uint32_t>(mode.size());
      if (elements.size() == per_chunk * element_size) flush();
      if (elements.empty()) pad(directory_.first_names, name, name_width);
      elements.append(reinterpret_cast<const char*>(&stretch), sizeof stretch);
      pad(elements, name, name_width);
      pad(elements, mode, mode_width);
    }
  }
  flush();
}

// From the chunks as they were written, since a curve's last record may hide its first.
void CompactWriter::write_summary() {
  const auto has_none = [](const Curve& curve) {
    return std::ranges::all_of(curve.stretches, [](const Stretch& s) { return s.records == 0; });
  };
  std::erase_if(curves_, has_none);
  const auto blocks = SummaryBlocks::of(locator_.series, commit_, curves_.size());
  if (!blocks) return;
  Directory so_far = directory_;
  so_far.planes_offset = chunks_.append(std::as_bytes(std::span(planes_)));
  CompactFile file(chunks_.fd, path_, locator_.series, std::move(so_far));

  std::vector<std::size_t> groups(curves_.size());
  std::iota(groups.begin(), groups.end(), 0);
  std::ranges::sort(groups, {}, [&](std::size_t i) { return curves_[i].stretches.front().first; });
  SummaryWriter summary(locator_.series, *blocks, curves_.size());
  std::vector<Point> points;
  for (const std::size_t group : groups) {
    if (!file.read_points(curves_[group].stretches, ~0U, false, points)) {
      throw Error("cannot read back what was written for " + path_.string());
    }
    summary.add(group, points);
  }
  const std::size_t cells = summary.marks().size();
  write_table(Table::marks, std::as_bytes(summary.marks()), 1, cells);
  write_table(Table::extremes, std::as_bytes(summary.extremes()), sizeof(Extremes), cells);
}

LedgerEntry CompactWriter::finish(const Commit& first, const Commit& last, std::uint64_t flags) {
  flush_block();
  block_ = std::vector<RowWords>();
#ifdef __GLIBC__
  ::malloc_trim(0);  // or the image would come on top of the memory that read the sources
#endif
  heap_.append(pending_heap_);
  commit_.flags |= Commit::sealed | Commit::compact | flags;
  commit_.begin_position = first.begin_position;
  commit_.end_position = last.end_position;
  commit_.stored = last.stored;
  commit_.settled_seq = last.settled_seq;
  commit_.checksum = checksum_of(commit_);

  write_table(Table::texts, std::as_bytes(texts_.pending_rows()), sizeof(TextRow),
              text_chunk_bytes / sizeof(TextRow));
  write_table(Table::text_bytes, std::as_bytes(std::span(texts_.pending_bytes())), 1,
              text_chunk_bytes);
  write_curves();
  write_summary();
  directory_.planes_offset = chunks_.append(std::as_bytes(std::span(planes_)));

  DraftFile file(path_);
  locator_.offsets = write_compact_image(file, locator_, std::move(directory_), chunks_, heap_);
  locator_.capacity = commit_.used;
  locator_.checksum = checksum_of(locator_);
  file.write(0, bytes_of(locator_));
  file.write(locator_.offsets.commits, bytes_of(std::array{commit_, commit_}));
  file.publish(true);
  return {.locator = locator_, .commit = commit_, .state = SegmentState::sealed};
}

}  // namespace tensortap::detail
