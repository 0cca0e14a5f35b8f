#include "tensortap/core/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <random>
#include <system_error>

#include "tensortap/error.h"

namespace tensortap::detail {

void Fd::close() noexcept {
  if (fd_ >= 0) ::close(std::exchange(fd_, -1));
}

void throw_file_error(std::string_view action, const std::filesystem::path& path) {
  const int cause = errno;
  throw Error(fmt::format("cannot {} {}: {}", action, path.string(),
                          std::generic_category().message(cause)));
}

Fd open_file(const std::filesystem::path& path, int flags) {
  Fd file(::open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (!file) throw_file_error((flags & O_CREAT) != 0 ? "create" : "open", path);
  return file;
}

std::optional<std::string> read_file(const std::filesystem::path& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) {
    if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
    throw_file_error("open", path);
  }
  std::string text;
  std::array<char, 16384> chunk{};
  while (true) {
    const ssize_t count = ::read(file.get(), chunk.data(), chunk.size());
    if (count == 0) return text;
    if (count > 0) {
      text.append(chunk.data(), static_cast<std::size_t>(count));
    } else if (errno != EINTR) {
      throw_file_error("read", path);
    }
  }
}

void overwrite_file(const std::filesystem::path& path, std::string_view text) {
  const Fd file = open_file(path, O_WRONLY | O_CREAT);
  while (!text.empty()) {
    const ssize_t count = ::write(file.get(), text.data(), text.size());
    if (count >= 0) {
      text.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno != EINTR) {
      throw_file_error("write", path);
    }
  }
}

void replace_file(const std::filesystem::path& path, std::string_view text) {
  // Unique, since ranks on several hosts may replace one file at once.
  const std::filesystem::path temporary = fmt::format("{}.{}.tmp", path.string(), random_token());
  try {
    overwrite_file(temporary, text);
    if (::rename(temporary.c_str(), path.c_str()) != 0) throw_file_error("replace", path);
  } catch (...) {
    ::unlink(temporary.c_str());
    throw;
  }
}

std::string random_token() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

namespace {

flock byte_lock(int byte) {
  flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  lock.l_start = byte;
  lock.l_len = 1;
  return lock;
}

}  // namespace

Fd lock_file(const std::filesystem::path& path, int byte) {
  Fd file = open_file(path, O_RDWR | O_CREAT);
  flock lock = byte_lock(byte);
  // Any other failure means a file system without locks, which must not stop the recording.
  if (::fcntl(file.get(), F_OFD_SETLK, &lock) != 0 && (errno == EAGAIN || errno == EACCES)) {
    return {};
  }
  return file;
}

std::optional<bool> is_file_locked(const std::filesystem::path& path, int byte) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return errno == ENOENT ? std::optional(false) : std::nullopt;
  flock lock = byte_lock(byte);
  if (::fcntl(file.get(), F_OFD_GETLK, &lock) != 0) return std::nullopt;
  return lock.l_type != F_UNLCK;
}

}  // namespace tensortap::detail
