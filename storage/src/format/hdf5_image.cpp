#include "format/hdf5_image.h"

#include <string>

namespace tensortap::detail::hdf5 {
namespace {

std::mutex library_mutex;

void make_utf8(const Handle& type) {
  checked(H5Tset_cset(type.id(), H5T_CSET_UTF8));
  checked(H5Tset_strpad(type.id(), H5T_STR_NULLPAD));
}

void add_attribute(hid_t file, const char* name, hid_t type, const void* value) {
  const Handle space(H5Screate(H5S_SCALAR));
  const Handle attribute(H5Acreate2(file, name, type, space.id(), H5P_DEFAULT, H5P_DEFAULT));
  checked(H5Awrite(attribute.id(), type, value));
}

}  // namespace

Compound& Compound::add(hid_t type, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    checked(H5Tinsert(type_.id(), name, offset_, type));
    offset_ += H5Tget_size(type);
  }
  return *this;
}

Compound& Compound::add_text(std::size_t width, const char* name) {
  const Handle text(H5Tcreate(H5T_STRING, width));
  make_utf8(text);
  return add(text.id(), {name});
}

Compound& Compound::add_commit_fields() {
  return add(H5T_STD_U64LE, {"rows", "texts", "text_bytes", "heap", "earlier_rows"})
      .add(H5T_STD_U64LE, {"begin_position", "end_position", "stored"})
      .add(H5T_STD_I64LE, {"first_step", "last_step"})
      .add(H5T_STD_U64LE, {"first_seq", "last_seq", "settled_seq", "flags", "checksum"});
}

Compound& Compound::add_text_row_fields() {
  return add(H5T_STD_U32LE, {"id", "offset", "size", "checksum"});
}

Compound& Compound::add_row_fields(Series series) {
  add(H5T_STD_I64LE, {"step"})
      .add(H5T_STD_U64LE, {"seq"})
      .add(H5T_STD_I64LE, {"ns_since_epoch"})
      .add(H5T_STD_U32LE, {"name", "mode", "attributes", "shape", "call"})
      .add(H5T_STD_U8LE, {"dtype", "layout", "encoding", "flags"});
  if (series == Series::stats) {
    return add(H5T_STD_U64LE, {"count", "nan", "posinf", "neginf", "zero"})
        .add(H5T_IEEE_F64LE, {"min", "max", "mean", "std"});
  }
  add(H5T_STD_U64LE, {"offset", "size", "start", "length", "hash"}).add(H5T_IEEE_F64LE, {"value"});
  return series == Series::summaries ? add(H5T_STD_U64LE, {"kind"}) : *this;
}

Image::Image(std::size_t increment, std::size_t metadata_size) : lock_(library_mutex) {
  const Handle creation(H5Pcreate(H5P_FILE_CREATE));
  checked(H5Pset_userblock(creation.id(), user_block_size));
  checked(H5Pset_obj_track_times(creation.id(), false));
  checked(H5Pset_istore_k(creation.id(), 4));  // or each table's tree of chunks takes 2 kB
  // More links than the usual eight would move into blocks that are placed last, after the heap.
  checked(H5Pset_link_phase_change(creation.id(), 16, 16));
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  checked(H5Pset_fapl_core(access.id(), increment, false));
  auto image_callbacks = callbacks();
  checked(H5Pset_file_image_callbacks(access.id(), &image_callbacks));
  checked(H5Pset_libver_bounds(access.id(), H5F_LIBVER_V18, H5F_LIBVER_V18));
  // Datasets then lie in the order of their allocation.
  checked(H5Pset_meta_block_size(access.id(), metadata_size));
  checked(H5Pset_small_data_block_size(access.id(), 0));
  checked(H5Pset_sieve_buf_size(access.id(), 0));
  // The driver looks for a file of this name, so it is one that cannot exist.
  file_.emplace(H5Fcreate("/dev/null/segment", H5F_ACC_TRUNC, creation.id(), access.id()));
}

// They keep the in-memory driver's buffer when the file closes. Asking for the image of the open
// file would allocate the datasets too.
H5FD_file_image_callbacks_t Image::callbacks() {
  H5FD_file_image_callbacks_t result{};
  result.image_realloc = [](void* old, std::size_t wanted, H5FD_file_image_op_t, void* self) {
    void* grown = std::realloc(old, wanted);
    if (grown == nullptr) return grown;
    static_cast<Image*>(self)->start_ = static_cast<std::byte*>(grown);
    static_cast<Image*>(self)->size_ = wanted;
    return grown;
  };
  result.image_free = [](void* buffer, H5FD_file_image_op_t, void* self) -> herr_t {
    static_cast<Image*>(self)->released_.reset(buffer);
    return 0;
  };
  result.udata_copy = [](void* self) { return self; };
  result.udata_free = [](void*) -> herr_t { return 0; };
  result.udata = this;
  return result;
}

void Image::describe(std::uint32_t version, std::string_view how_to_read) const {
  add_attribute(file(), "tensortap_format", H5T_STD_I32LE, &version);
  const std::string text =
      "Read the whole run with tensortap.Reader(run), or convert it with `tensortap export`. "
      "Without tensortap: " +
      std::string(how_to_read) +
      " tensortap's page on the format has the rest. Never repack this file.";
  const Handle type(H5Tcreate(H5T_STRING, text.size()));
  make_utf8(type);
  add_attribute(file(), "how_to_read", type.id(), text.data());
}

std::span<const std::byte> Image::finish() {
  file_.reset();
  lock_.unlock();
  checked(released_ ? 0 : -1);
  return bytes();
}

}  // namespace tensortap::detail::hdf5
