#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <vector>

#include "tensortap/core/file.h"

// Positioned reads and writes that finish or throw Error.
namespace tensortap::detail {

template <typename T>
std::span<const std::byte> bytes_of(const T& value) noexcept {
  return std::as_bytes(std::span(&value, 1));
}

template <typename T>
std::span<std::byte> writable_bytes_of(T& value) noexcept {
  return std::as_writable_bytes(std::span(&value, 1));
}

inline void append_bytes(std::vector<std::byte>& out, std::span<const std::byte> bytes) {
  out.insert(out.end(), bytes.begin(), bytes.end());
}

/// For reading. Empty if the file does not exist.
Fd open_if_exists(const std::filesystem::path& path);

// These two open the file again after ESTALE, and throw VanishedError if it is gone.

std::uint64_t size_of(const Fd& fd, const std::filesystem::path& path);

/// Returns how many bytes it read, which is fewer at the end of the file or at a bad block.
std::size_t read_at(const Fd& fd, const std::filesystem::path& path, std::uint64_t offset,
                    std::span<std::byte> out);

void write_at(const Fd& fd, const std::filesystem::path& path, std::uint64_t offset,
              std::span<const std::byte> bytes);
/// Uses up `parts`.
void write_at(const Fd& fd, const std::filesystem::path& path, std::uint64_t offset,
              std::span<iovec> parts);

void resize_file(const Fd& fd, const std::filesystem::path& path, std::uint64_t size);
void sync_file(const Fd& fd, const std::filesystem::path& path);
/// The same for a large file, calling `after_part` as it gets on.
void sync_in_parts(const Fd& fd, const std::filesystem::path& path,
                   const std::function<void()>& after_part);
/// Throws what closing it would tell: NFS reports a full quota no earlier, unless at a sync.
void check_written(const Fd& fd, const std::filesystem::path& path);
/// The file need not exist.
void remove_file(const std::filesystem::path& path);

/// Empty if the folder has vanished.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);

/// A file with no name, in the folder of `path`.
Fd scratch_file(const std::filesystem::path& path);

/// A file that gets its name once it is whole, and is removed if it never does.
class DraftFile {
 public:
  static constexpr const char* suffix = ".draft";

  explicit DraftFile(std::filesystem::path path);
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile();

  void write(std::uint64_t offset, std::span<const std::byte> bytes) const;
  void resize(std::uint64_t size) const;
  /// Checks that it is written, and renames it.
  void publish(bool fsync);

 private:
  std::filesystem::path path_;
  std::filesystem::path draft_;
  Fd fd_;
};

}  // namespace tensortap::detail
