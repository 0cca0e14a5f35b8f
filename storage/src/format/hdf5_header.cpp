#include "format/hdf5_header.h"

#include <hdf5.h>

#include <cstdlib>
#include <initializer_list>
#include <memory>
#include <mutex>

#include "tensortap/error.h"
#include "tensortap/rundir/run_folder.h"

namespace tensortap::detail {
namespace {

// One page, so that a kill cannot tear the write that replaces it at sealing.
constexpr std::uint64_t header_size = 4096;

template <typename Result>
Result checked(Result result) {
  if (result < 0) throw Error("libhdf5 cannot lay out a segment. It may be out of memory.");
  return result;
}

class Handle {
 public:
  explicit Handle(hid_t id) : id_(checked(id)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { H5Idec_ref(id_); }

  [[nodiscard]] hid_t id() const noexcept { return id_; }

 private:
  hid_t id_;
};

/// A compound type whose fields follow one another without padding.
class Compound {
 public:
  explicit Compound(std::size_t size) : type_(H5Tcreate(H5T_COMPOUND, size)) {}

  Compound& add(hid_t type, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      checked(H5Tinsert(type_.id(), name, offset_, type));
      offset_ += H5Tget_size(type);
    }
    return *this;
  }
  [[nodiscard]] hid_t id() const noexcept { return type_.id(); }

 private:
  Handle type_;
  std::size_t offset_ = 0;
};

/// Takes over the buffer of libhdf5's in-memory driver when the file closes. Asking for the image
/// of the open file would allocate the datasets too.
struct Image {
  std::unique_ptr<void, void (*)(void*)> bytes{nullptr, &std::free};
  std::size_t size = 0;

  H5FD_file_image_callbacks_t callbacks() {
    H5FD_file_image_callbacks_t result{};
    result.image_realloc = [](void* old, std::size_t wanted, H5FD_file_image_op_t, void* self) {
      static_cast<Image*>(self)->size = wanted;
      return std::realloc(old, wanted);
    };
    result.image_free = [](void* buffer, H5FD_file_image_op_t, void* self) -> herr_t {
      static_cast<Image*>(self)->bytes.reset(buffer);
      return 0;
    };
    result.udata_copy = [](void* self) { return self; };
    result.udata_free = [](void*) -> herr_t { return 0; };
    result.udata = this;
    return result;
  }
};

std::uint64_t add_dataset(const Handle& file, const char* name, hid_t type, hsize_t extent) {
  const Handle space(H5Screate_simple(1, &extent, nullptr));
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  checked(H5Pset_layout(creation.id(), H5D_CONTIGUOUS));
  checked(H5Pset_alloc_time(creation.id(), H5D_ALLOC_TIME_EARLY));
  checked(H5Pset_fill_time(creation.id(), H5D_FILL_TIME_NEVER));
  checked(H5Pset_obj_track_times(creation.id(), false));
  const Handle dataset(
      H5Dcreate2(file.id(), name, type, space.id(), H5P_DEFAULT, creation.id(), H5P_DEFAULT));
  return H5Dget_offset(dataset.id());
}

void add_version(const Handle& file) {
  const Handle space(H5Screate(H5S_SCALAR));
  const Handle attribute(H5Acreate2(file.id(), "tensortap_format", H5T_STD_I32LE, space.id(),
                                    H5P_DEFAULT, H5P_DEFAULT));
  checked(H5Awrite(attribute.id(), H5T_NATIVE_INT, &format_version));
}

Offsets add_datasets(const Handle& file, Series series, const Extents& extents,
                     std::uint64_t zones) {
  const hid_t u8 = H5T_STD_U8LE;
  const hid_t u32 = H5T_STD_U32LE;
  const hid_t u64 = H5T_STD_U64LE;
  const hid_t i64 = H5T_STD_I64LE;
  const hid_t f64 = H5T_IEEE_F64LE;

  Compound commit(sizeof(Commit));
  commit.add(u64, {"rows", "texts", "text_bytes", "heap", "earlier_rows"})
      .add(u64, {"begin_position", "end_position", "stored"})
      .add(i64, {"first_step", "last_step"})
      .add(u64, {"first_seq", "last_seq", "settled_seq", "flags", "checksum"});
  Compound text(sizeof(TextRow));
  text.add(u32, {"id", "offset", "size", "checksum"});
  Compound zone(sizeof(Zone));
  zone.add(i64, {"first_step", "last_step"}).add(u64, {"checksum"});
  Compound row(row_size(series));
  row.add(u32, {"checksum", "parity"})
      .add(i64, {"step"})
      .add(u64, {"seq"})
      .add(i64, {"ns_since_epoch"})
      .add(u32, {"name", "mode", "attributes", "shape", "call"})
      .add(u8, {"dtype", "layout", "encoding", "flags"});
  if (series == Series::stats) {
    row.add(u64, {"count", "nan", "posinf", "neginf", "zero"})
        .add(f64, {"min", "max", "mean", "std"});
  } else {
    row.add(u64, {"offset", "size", "start", "length", "hash"}).add(f64, {"value"});
    if (series == Series::summaries) row.add(u64, {"kind"});
  }

  Offsets offsets;
  offsets.commits = add_dataset(file, "commits", commit.id(), 2);
  offsets.texts = add_dataset(file, "texts", text.id(), extents.texts);
  offsets.text_bytes = add_dataset(file, "text_bytes", u8, extents.text_bytes);
  offsets.zones = add_dataset(file, "zones", zone.id(), zones);
  offsets.index = add_dataset(file, "index", row.id(), extents.rows);
  if (series != Series::stats) offsets.heap = add_dataset(file, "heap", u8, extents.heap);
  return offsets;
}

}  // namespace

Hdf5Header make_hdf5_header(Series series, const Extents& extents, std::uint64_t zones) {
  static std::mutex mutex;  // libhdf5 is seldom built thread-safe
  const std::scoped_lock lock(mutex);

  Image image;
  Hdf5Header header;
  {
    const Handle creation(H5Pcreate(H5P_FILE_CREATE));
    checked(H5Pset_userblock(creation.id(), user_block_size));
    checked(H5Pset_obj_track_times(creation.id(), false));
    const Handle access(H5Pcreate(H5P_FILE_ACCESS));
    checked(H5Pset_fapl_core(access.id(), header_size, false));
    auto callbacks = image.callbacks();
    checked(H5Pset_file_image_callbacks(access.id(), &callbacks));
    checked(H5Pset_libver_bounds(access.id(), H5F_LIBVER_V18, H5F_LIBVER_V18));
    // All the metadata in one block, and then the datasets in the order of their creation.
    checked(H5Pset_meta_block_size(access.id(), header_size - user_block_size));
    checked(H5Pset_small_data_block_size(access.id(), 0));
    // The driver looks for a file of this name, so it is one that cannot exist.
    const Handle file(H5Fcreate("/dev/null/segment", H5F_ACC_TRUNC, creation.id(), access.id()));
    add_version(file);
    header.offsets = add_datasets(file, series, extents, zones);
  }
  if (!image.bytes || image.size != header_size || header.offsets.commits != header_size) {
    throw Error("this libhdf5 lays out a segment's header in a way that tensortap cannot use.");
  }
  const auto* bytes = static_cast<const std::byte*>(image.bytes.get());
  header.bytes.assign(bytes, bytes + header_size);
  return header;
}

}  // namespace tensortap::detail
