#include "format/hdf5_header.h"

#include "format/hdf5_image.h"

namespace tensortap::detail {
namespace {

// One page, so that a kill cannot tear the write that replaces it at sealing.
constexpr std::uint64_t plain_header_size = 4096;

constexpr std::string_view how_to_read_plain =
    "the records are the first min(commits['rows']) rows of `index`. Their name, mode and shape "
    "are ids in `texts`, which locates each text in `text_bytes`. A tensor's bytes are "
    "heap[offset:offset + size], if its encoding is 0.";

std::uint64_t add_contiguous(hid_t file, const char* name, hid_t type, hsize_t extent) {
  using hdf5::checked;
  const hdf5::Handle space(H5Screate_simple(1, &extent, nullptr));
  const hdf5::Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  checked(H5Pset_layout(creation.id(), H5D_CONTIGUOUS));
  checked(H5Pset_alloc_time(creation.id(), H5D_ALLOC_TIME_EARLY));
  checked(H5Pset_fill_time(creation.id(), H5D_FILL_TIME_NEVER));
  checked(H5Pset_obj_track_times(creation.id(), false));
  const hdf5::Handle dataset(
      H5Dcreate2(file, name, type, space.id(), H5P_DEFAULT, creation.id(), H5P_DEFAULT));
  return H5Dget_offset(dataset.id());
}

Offsets add_datasets(hid_t file, Series series, const Extents& extents, std::uint64_t zones) {
  hdf5::Compound commit(sizeof(Commit));
  hdf5::Compound text(sizeof(TextRow));
  hdf5::Compound zone(sizeof(Zone));
  zone.add(H5T_STD_I64LE, {"first_step", "last_step"}).add(H5T_STD_U64LE, {"checksum"});
  hdf5::Compound row(row_size(series));
  row.add(H5T_STD_U32LE, {"checksum", "parity"}).add_row_fields(series);

  Offsets offsets;
  offsets.commits = add_contiguous(file, "commits", commit.add_commit_fields().id(), 2);
  offsets.texts = add_contiguous(file, "texts", text.add_text_row_fields().id(), extents.texts);
  offsets.text_bytes = add_contiguous(file, "text_bytes", H5T_STD_U8LE, extents.text_bytes);
  offsets.zones = add_contiguous(file, "zones", zone.id(), zones);
  offsets.index = add_contiguous(file, "index", row.id(), extents.rows);
  if (series != Series::stats)
    offsets.heap = add_contiguous(file, "heap", H5T_STD_U8LE, extents.heap);
  return offsets;
}

}  // namespace

Hdf5Header make_hdf5_header(const Locator& locator, const Extents& extents, std::uint64_t zones) {
  // All the metadata in one block, and then the datasets.
  hdf5::Image image(plain_header_size, plain_header_size - user_block_size);
  Hdf5Header header;
  header.offsets = add_datasets(image.file(), locator.series, extents, zones);
  // Last, or libhdf5 would make room for the attributes by lengthening the file.
  image.describe(locator.version, how_to_read_plain);
  const auto bytes = image.finish();
  if (bytes.size() != plain_header_size || header.offsets.commits != plain_header_size) {
    throw Error("this libhdf5 lays out a segment's header in a way that tensortap cannot use.");
  }
  header.bytes.assign(bytes.begin(), bytes.end());
  return header;
}

}  // namespace tensortap::detail
