#include "write/segment_writer.h"

#include <fcntl.h>

#include "format/checksum.h"
#include "format/file_io.h"
#include "format/hdf5_header.h"
#include "format/index_file.h"
#include "format/inline_value.h"
#include "tensortap/error.h"
#include "tensortap/rundir/run_folder.h"
#include "tensortap/storage/encoding.h"
#include "tensortap/storage/segment.h"

namespace tensortap::detail {
namespace fs = std::filesystem;
namespace {

constexpr std::size_t row_batch_size = std::size_t{128} << 10U;

std::uint64_t zone_capacity(const Extents& capacity) { return (capacity.rows / rows_per_zone) + 1; }

std::uint64_t slice_count(const Piece& piece) {
  return std::max<std::uint64_t>(1, (piece.bytes.size() + max_slice_bytes - 1) / max_slice_bytes);
}

// Both get the same bytes, in their order: a reader finds one whole, or tries again, and damage to
// one does not bring back an older state.
void write_commit(const Fd& fd, const fs::path& path, const Locator& locator, Commit& commit) {
  commit.checksum = checksum_of(commit);
  write_at(fd, path, locator.offsets.commits, bytes_of(std::array{commit, commit}));
}

Fd create_segment(const fs::path& path, Locator& locator, Commit start, bool fsync) {
  Hdf5Header header = make_hdf5_header(locator, locator.capacity, zone_capacity(locator.capacity));
  locator.offsets = header.offsets;
  locator.checksum = checksum_of(locator);
  std::ranges::copy(bytes_of(locator), header.bytes.begin());
  start.checksum = checksum_of(start);

  DraftFile file(path);
  file.write(0, header.bytes);
  // Written now, so that a later commit needs no new block from a full disk.
  file.write(locator.offsets.commits, bytes_of(std::array{start, start}));
  file.resize(file_size(locator, locator.capacity));
  file.publish(fsync);
  return open_file(path, O_RDWR);
}

bool is_scalar(const Piece& piece) {
  return piece.kind == Kind::tensor && piece.layout == Layout::dense &&
         piece.total_size == element_size(piece.dtype) && piece.bytes.size() == piece.total_size &&
         piece.dtype != DType::float4_e2m1fn_x2;
}

double scalar_value(const Piece& piece) {
  alignas(16) std::array<std::byte, 16> element{};
  std::ranges::copy(piece.bytes, element.begin());
  if (piece.dtype == DType::float32) return std::bit_cast<std::array<float, 4>>(element)[0];
  if (piece.dtype == DType::float64) return std::bit_cast<std::array<double, 2>>(element)[0];
  const Stats stats = compute_stats({.data = element.data(), .dtype = piece.dtype});
  if (stats.posinf > 0) return std::numeric_limits<double>::infinity();
  if (stats.neginf > 0) return -std::numeric_limits<double>::infinity();
  return stats.min;
}

Encoding encoding_for(const Piece& piece) {
  if (piece.kind != Kind::tensor || is_scalar(piece)) return Encoding::raw;
  // A sparse tensor's bytes begin with its indices, which must stay exact.
  const bool spoils_indices = piece.layout == Layout::sparse_coo && is_lossy(piece.encoding);
  return spoils_indices ? Encoding::raw : piece.encoding;
}

void trim(const Fd& fd, const fs::path& path, const Locator& locator, const Extents& used,
          bool fsync) {
  Extents trimmed = locator.capacity;
  if (locator.series == Series::stats) {
    trimmed.rows = std::max<std::uint64_t>(used.rows, 1);
  } else {
    trimmed.heap = std::max<std::uint64_t>(used.heap, 1);
  }
  const std::uint64_t size = file_size(locator, trimmed);
  if (size_of(fd, path) <= size) return;
  const Hdf5Header header = make_hdf5_header(locator, trimmed, zone_capacity(locator.capacity));
  if (header.offsets != locator.offsets) return;  // Another libhdf5 made this one.
  // In this order, because HDF5 accepts a file that is longer than its header says.
  write_at(fd, path, user_block_size, std::span(header.bytes).subspan(user_block_size));
  if (fsync) sync_file(fd, path);
  resize_file(fd, path, size);
}

}  // namespace

SegmentWriter::SegmentWriter(const fs::path& attempt, SegmentName name, const Extents& capacity,
                             const Commit& start, bool fsync)
    : path_(attempt / segment_file_name(name)),
      fsync_(fsync),
      locator_{.version = format_version,
               .series = name.series,
               .number = name.number,
               .capacity = capacity},
      fd_(create_segment(path_, locator_, start, fsync)),
      next_(start),
      heap_(fd_, path_, locator_.offsets.heap, capacity.heap) {}

Extents SegmentWriter::most_for(const Piece& piece) noexcept {
  Extents most = TextWriter::most_for(piece);
  most.rows = slice_count(piece);
  most.heap = piece.series == Series::stats ? 0 : piece.bytes.size();
  return most;
}

bool SegmentWriter::append(const Piece& piece) {
  const bool is_stats = locator_.series == Series::stats;
  const Extents& capacity = locator_.capacity;
  if (next_.used.rows + slice_count(piece) > capacity.rows ||
      (!is_stats && next_.used.heap + piece.bytes.size() > capacity.heap)) {
    return false;
  }
  const std::uint32_t shape = texts_.add(piece, capacity, next_.used);
  if (shape == 0) return false;

  Row row{};
  row.step = piece.step;
  row.seq = piece.seq;
  row.ns_since_epoch = piece.ns_since_epoch;
  row.name = piece.name.id;
  row.mode = piece.mode.id;
  row.attributes = piece.attributes.id;
  row.shape = shape;
  row.call = piece.call;
  row.dtype = piece.dtype;
  row.layout = piece.layout;
  row.flags = piece.replaces ? Row::replaces : 0;
  row.parity = row.expected_parity();
  if (is_stats) {
    std::memcpy(row.body.data(), piece.bytes.data(), sizeof row.body);
    add_row(row);
  } else {
    row.body[Row::kind_word] = static_cast<std::uint64_t>(piece.kind);
    add_slices(piece, row);
  }
  note_row(next_, row);
  return true;
}

void SegmentWriter::append_copy(const SegmentTexts& texts, Row row,
                                std::span<const std::byte> stored) {
  row.shape = texts_.add(texts, row, locator_.capacity, next_.used);
  if (row.shape == 0) throw DamageError("a segment's texts do not fit its copy.");
  Slice slice = row.slice();
  slice.offset = next_.used.heap;
  row.set_slice(slice);
  heap_.add(stored);
  heap_.flush();
  next_.used.heap += stored.size();
  add_row(row);
  note_row(next_, row);
}

void SegmentWriter::add_slices(const Piece& piece, Row& row) {
  Slice slice;
  if (is_scalar(piece)) {
    row.flags |= Row::scalar;
    slice.value = scalar_value(piece);
    if (piece.series == Series::values &&
        is_value_in_dtype(piece.dtype, slice.value, piece.bytes)) {
      slice.length = piece.bytes.size();
      row.set_slice(slice);
      add_row(row);
      return;
    }
  }
  const std::uint8_t flags = row.flags;
  const Encoding wish = encoding_for(piece);
  for (std::uint64_t i = 0; i < slice_count(piece); ++i) {
    auto bytes = piece.bytes.subspan(i * max_slice_bytes);
    bytes = bytes.first(std::min<std::size_t>(bytes.size(), max_slice_bytes));
    slice.start = piece.offset + (i * max_slice_bytes);
    slice.length = bytes.size();
    encoded_.clear();
    const Encoding encoding = best_encoding(wish, piece.dtype, bytes);
    const bool encoded =
        encoding != Encoding::raw && encode(encoding, piece.dtype, bytes, encoded_);
    if (encoded) bytes = encoded_;
    slice.offset = next_.used.heap;
    slice.size = bytes.size();
    slice.hash = checksum(bytes.data(), bytes.size());
    heap_.add(bytes);
    if (encoded) heap_.flush();
    next_.used.heap += bytes.size();

    row.encoding = encoded ? encoding : Encoding::raw;
    row.flags = flags;
    if (slice.start + slice.length < piece.total_size) row.flags |= Row::partial;
    row.set_slice(slice);
    add_row(row);
  }
}

void SegmentWriter::add_row(Row& row) {
  const std::size_t size = row_size(locator_.series);
  const std::uint64_t number = next_.used.rows++;
  row.checksum = row_checksum(row, size, number);
  const auto bytes = bytes_of(row).first(size);
  rows_.insert(rows_.end(), bytes.begin(), bytes.end());
  zone_steps_.include(row.step);
  if (next_.used.rows % rows_per_zone == 0) {
    Zone zone{.steps = std::exchange(zone_steps_, StepRange::none())};
    zone.checksum = zone_checksum(zone, number / rows_per_zone);
    zones_.push_back(zone);
  }
  if (rows_.size() >= row_batch_size) flush_rows();
}

void SegmentWriter::flush_rows() {
  const std::uint64_t end = locator_.offsets.index + (next_.used.rows * row_size(locator_.series));
  write_at(fd_, path_, end - rows_.size(), rows_);
  rows_.clear();
}

void SegmentWriter::flush() {
  heap_.flush();
  texts_.flush(fd_, path_, locator_.offsets, next_.used);
  flush_rows();
  const std::uint64_t first_zone = (next_.used.rows / rows_per_zone) - zones_.size();
  write_at(fd_, path_, locator_.offsets.zones + (first_zone * sizeof(Zone)),
           std::as_bytes(std::span(zones_)));
  zones_.clear();
  if (fsync_) sync_file(fd_, path_);
}

void SegmentWriter::publish() {
  next_.earlier_rows = published_rows_;
  write_commit(fd_, path_, locator_, next_);
  if (fsync_) sync_file(fd_, path_);
  published_rows_ = next_.used.rows;
}

bool seal_segment(const fs::path& attempt, LedgerEntry& entry, bool fsync) {
  const fs::path path = attempt / segment_file_name(entry.locator);
  if (!open_if_exists(path)) return false;
  Fd fd = open_file(path, O_RDWR);
  std::optional<Commit> commit = read_commit(fd, path, entry.locator);
  if (!commit) return false;
  commit->flags |= Commit::sealed;
  write_commit(fd, path, entry.locator, *commit);
  trim(fd, path, entry.locator, commit->used, fsync);
  check_written(fd, path);
  if (holds_bulk(entry.locator.series)) {
    write_index_file(Segment(std::move(fd), path, entry.locator, *commit));
  }
  entry.commit = *commit;
  entry.state = SegmentState::sealed;
  return true;
}

void remove_segment(const fs::path& attempt, const Locator& locator) {
  remove_file(attempt / name_index_file_name(locator));
  remove_file(attempt / segment_file_name(locator));
}

}  // namespace tensortap::detail
