#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace tensortap::detail {

/// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) noexcept : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() { close(); }

  [[nodiscard]] int get() const noexcept { return fd_; }
  explicit operator bool() const noexcept { return fd_ >= 0; }
  /// Safe between fork and exec.
  void close() noexcept;

 private:
  int fd_ = -1;
};

/// Throws Error("cannot <action> <path>: <errno's text>").
[[noreturn]] void throw_file_error(std::string_view action, const std::filesystem::path& path);

/// Opens with O_CLOEXEC, or throws Error.
Fd open_file(const std::filesystem::path& path, int flags);

/// The whole file, or nothing if it does not exist. Throws Error for any other failure.
std::optional<std::string> read_file(const std::filesystem::path& path);

/// Writes under a temporary name and renames, so that readers see the old text or the new.
void replace_file(const std::filesystem::path& path, std::string_view text);

/// Writes over the start of the file, which needs no new room on the disk if it is long enough.
void overwrite_file(const std::filesystem::path& path, std::string_view text);

/// Sixteen random hexadecimal digits, for names that no other process will choose.
std::string random_token();

/// Locks one byte of the file until the descriptor is closed, as it is when its process dies.
/// Empty if another descriptor holds the lock.
Fd lock_file(const std::filesystem::path& path, int byte);
/// Nothing where the file system cannot tell.
std::optional<bool> is_file_locked(const std::filesystem::path& path, int byte);

}  // namespace tensortap::detail
