#include "compact/compact_image.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "format/hdf5_image.h"
#include "tensortap/core/text.h"

namespace tensortap::detail {
namespace {

using hdf5::checked;
using hdf5::Compound;
using hdf5::Handle;

constexpr std::string_view how_to_read_compact =
    "for each c in `curves`, records[c['first']:c['first'] + c['rows']] are records of c['name'] "
    "in c['mode'], in the order of storing. A name may have several such entries, and more in "
    "the folder's other files. A number is in the field `value`.";

[[noreturn]] void throw_unusable_layout() {
  throw Error("this libhdf5 lays out a compact segment in a way that tensortap cannot use.");
}

/// Copies a table's chunks from `spool` into the image, and notes their new offsets.
void add_table(const hdf5::Image& image, const char* name, hid_t type, TableLayout& table,
               const Spool& spool) {
  if (table.count == 0) return;
  const hsize_t count = table.count;
  const hsize_t per_chunk = table.per_chunk;
  const Handle space(H5Screate_simple(1, &count, nullptr));
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  checked(H5Pset_chunk(creation.id(), 1, &per_chunk));
  checked(H5Pset_shuffle(creation.id()));
  checked(H5Pset_deflate(creation.id(), 1));
  checked(H5Pset_obj_track_times(creation.id(), false));
  const Handle dataset(
      H5Dcreate2(image.file(), name, type, space.id(), H5P_DEFAULT, creation.id(), H5P_DEFAULT));
  std::vector<std::byte> bytes;
  hsize_t first = 0;
  for (StoredChunk& chunk : table.chunks) {
    bytes.resize(chunk.size);
    spool.read(chunk.offset, bytes);
    checked(H5Dwrite_chunk(dataset.id(), H5P_DEFAULT, 0, &first, bytes.size(), bytes.data()));
    unsigned filters = 0;
    haddr_t address = 0;
    hsize_t size = 0;
    checked(H5Dget_chunk_info_by_coord(dataset.id(), &first, &filters, &address, &size));
    const auto lies_at = [&](std::uint64_t offset) {
      return offset <= image.bytes().size() && bytes.size() <= image.bytes().size() - offset &&
             std::memcmp(&image.bytes()[offset], bytes.data(), bytes.size()) == 0;
    };
    // Some releases of libhdf5 count the user block, and some do not.
    chunk.offset = lies_at(address) ? address : address + user_block_size;
    if (!lies_at(chunk.offset)) throw_unusable_layout();
    first += per_chunk;
  }
}

void add_tables(const hdf5::Image& image, Series series, Directory& directory, const Spool& spool) {
  Compound record(row_size(series));
  record.add(H5T_STD_U64LE, {"row"}).add_row_fields(series);
  const std::size_t curve_size = directory.of(Table::curves).element_size;
  Compound curve(curve_size);
  curve.add(H5T_STD_U32LE, {"first", "rows", "records", "last_row"})
      .add(H5T_STD_I64LE, {"first_step", "last_step"})
      .add(H5T_STD_U32LE, {"name_id", "mode_id", "name_size", "mode_size"})
      .add(H5T_STD_U64LE, {"kind"})
      .add_text(directory.name_width, "name")
      .add_text(curve_size - sizeof(Stretch) - directory.name_width, "mode");
  Compound text(sizeof(TextRow));
  Compound extremes(2 * sizeof(float));
  extremes.add(H5T_IEEE_F32LE, {"low", "high"});

  const auto add = [&](const char* name, hid_t type, Table table) {
    add_table(image, name, type, directory.of(table), spool);
  };
  add("records", record.id(), Table::records);
  add("curves", curve.id(), Table::curves);
  add("texts", text.add_text_row_fields().id(), Table::texts);
  add("text_bytes", H5T_STD_U8LE, Table::text_bytes);
  add("extremes", extremes.id(), Table::extremes);
  add("marks", H5T_STD_U8LE, Table::marks);
}

/// A contiguous dataset that gets its room later than its metadata. So the heap can come last of
/// all, and never takes memory.
class LateDataset {
 public:
  LateDataset(hid_t file, const char* name, hid_t type, hsize_t extent)
      : type_(type),
        space_(H5Screate_simple(1, &extent, nullptr)),
        dataset_(create(file, name, type, space_.id())) {}

  /// Writes its first element, and returns its offset.
  [[nodiscard]] std::uint64_t allocate() const {
    const hsize_t first = 0;
    const hsize_t one = 1;
    const Handle memory(H5Screate_simple(1, &one, nullptr));
    checked(H5Sselect_hyperslab(space_.id(), H5S_SELECT_SET, &first, nullptr, &one, nullptr));
    const std::vector<std::byte> zeros(H5Tget_size(type_));
    checked(H5Dwrite(dataset_.id(), type_, memory.id(), space_.id(), H5P_DEFAULT, zeros.data()));
    return H5Dget_offset(dataset_.id());
  }

 private:
  static hid_t create(hid_t file, const char* name, hid_t type, hid_t space) {
    const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
    checked(H5Pset_fill_time(creation.id(), H5D_FILL_TIME_NEVER));
    checked(H5Pset_obj_track_times(creation.id(), false));
    return H5Dcreate2(file, name, type, space, H5P_DEFAULT, creation.id(), H5P_DEFAULT);
  }

  hid_t type_;
  Handle space_;
  Handle dataset_;
};

/// The heap's offset is the file's end if there is no heap.
Offsets add_contiguous_datasets(hid_t file, std::uint64_t directory_size, std::uint64_t heap_size) {
  Compound commit(sizeof(Commit));
  const LateDataset commits(file, "commits", commit.add_commit_fields().id(), 2);
  const LateDataset directory(file, "directory", H5T_STD_U8LE, directory_size);
  std::optional<LateDataset> heap;
  if (heap_size > 0) heap.emplace(file, "heap", H5T_STD_U8LE, heap_size);
  Offsets offsets;
  offsets.commits = commits.allocate();
  offsets.index = directory.allocate();
  offsets.heap = heap ? heap->allocate() : offsets.index + directory_size;
  return offsets;
}

}  // namespace

std::uint64_t Spool::append(std::span<const std::byte> bytes) {
  write_at(fd, path, size, bytes);
  return std::exchange(size, size + bytes.size());
}

void Spool::read(std::uint64_t offset, std::span<std::byte> out) const {
  if (read_at(fd, path, offset, out) != out.size()) {
    throw Error("cannot read back what was written for " + printable(path.native()));
  }
}

void Spool::copy_to(const DraftFile& file, std::uint64_t offset, std::uint64_t from) const {
  std::vector<std::byte> bytes;
  for (std::uint64_t at = from; at < size; at += bytes.size()) {
    bytes.resize(std::min(max_slice_bytes, size - at));
    read(at, bytes);
    file.write(offset + (at - from), bytes);
  }
}

Offsets write_compact_image(const DraftFile& file, const Locator& locator, Directory directory,
                            const Spool& chunks, const Spool& heap) {
  constexpr std::size_t increment = std::size_t{64} << 10U;
  const std::uint64_t planes_size = chunks.size - directory.planes_offset;
  const std::uint64_t directory_size = directory.encode().size();

  hdf5::Image image(increment, 0);
  image.describe(locator.version, how_to_read_compact);
  add_tables(image, locator.series, directory, chunks);
  const Offsets offsets =
      add_contiguous_datasets(image.file(), directory_size + planes_size, heap.size);
  const auto bytes = image.finish();
  const auto head = bytes.first(std::min<std::uint64_t>(bytes.size(), offsets.heap));
  const auto is_zero = [](std::byte byte) { return byte == std::byte{}; };
  if (offsets.heap != offsets.index + directory_size + planes_size ||
      !std::ranges::all_of(bytes.subspan(head.size()), is_zero)) {
    throw_unusable_layout();
  }
  file.write(0, head);
  file.write(offsets.index, directory.encode());
  chunks.copy_to(file, offsets.index + directory_size, directory.planes_offset);
  heap.copy_to(file, offsets.heap);
  return offsets;
}

}  // namespace tensortap::detail
