#pragma once

#include <hdf5.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>

#include "tensortap/error.h"
#include "tensortap/storage/segment_format.h"

// libhdf5 lays out segments in memory only: it never sees the disk, whose failures it handles
// badly.
namespace tensortap::detail::hdf5 {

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

  Compound& add(hid_t type, std::initializer_list<const char*> names);
  Compound& add_text(std::size_t width, const char* name);
  Compound& add_commit_fields();
  Compound& add_text_row_fields();
  /// All but the first eight bytes of a row.
  Compound& add_row_fields(Series series);

  [[nodiscard]] hid_t id() const noexcept { return type_.id(); }

 private:
  Handle type_;
  std::size_t offset_ = 0;
};

/// An HDF5 1.8 file in memory, after a user block. libhdf5 is seldom built thread-safe, so other
/// threads wait until this is finished: make every handle after it.
class Image {
 public:
  /// The image grows by `increment`, and its metadata comes in blocks of `metadata_size`.
  Image(std::size_t increment, std::size_t metadata_size);

  [[nodiscard]] hid_t file() const noexcept { return file_ ? file_->id() : H5I_INVALID_HID; }
  /// The root's attributes: the format, and how to read the file.
  void describe(std::uint32_t version, std::string_view how_to_read) const;
  /// Closes the file, and lets other threads in: every handle must be closed. The bytes leave out
  /// most of the room that was never written.
  std::span<const std::byte> finish();
  /// What has been written so far.
  [[nodiscard]] std::span<const std::byte> bytes() const noexcept { return {start_, size_}; }

 private:
  H5FD_file_image_callbacks_t callbacks();

  std::unique_lock<std::mutex> lock_;
  std::byte* start_ = nullptr;
  std::size_t size_ = 0;
  std::unique_ptr<void, void (*)(void*)> released_{nullptr, &std::free};
  std::optional<Handle> file_;
};

}  // namespace tensortap::detail::hdf5
