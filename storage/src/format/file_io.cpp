#include "format/file_io.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <memory>
#include <utility>

#include "tensortap/storage/vanished_error.h"

namespace tensortap::detail {
namespace fs = std::filesystem;
namespace {

constexpr int most_reopenings = 3;

void reopen(const Fd& fd, const fs::path& path) {
  const Fd fresh = open_if_exists(path);
  if (!fresh) throw VanishedError(path);
  if (::dup3(fresh.get(), fd.get(), O_CLOEXEC) < 0) throw_file_error("open", path);
}

}  // namespace

Fd open_if_exists(const fs::path& path) {
  // O_NONBLOCK, or a FIFO of that name would hang the reader.
  const auto open = [&] { return Fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)); };
  Fd fd = open();
  if (!fd && errno == ESTALE) fd = open();
  if (!fd && errno != ENOENT && errno != ESTALE) throw_file_error("open", path);
  return fd;
}

std::uint64_t size_of(const Fd& fd, const fs::path& path) {
  struct stat status{};
  for (int reopenings = 0; ::fstat(fd.get(), &status) != 0; ++reopenings) {
    if (errno != ESTALE || reopenings == most_reopenings) throw_file_error("examine", path);
    reopen(fd, path);
  }
  return static_cast<std::uint64_t>(status.st_size);
}

std::size_t read_at(const Fd& fd, const fs::path& path, std::uint64_t offset,
                    std::span<std::byte> out) {
  std::size_t done = 0;
  int reopenings = 0;
  while (done < out.size()) {
    const ssize_t count =
        ::pread(fd.get(), out.data() + done, out.size() - done, static_cast<off_t>(offset + done));
    if (count > 0) {
      done += static_cast<std::size_t>(count);
    } else if (count == 0 || errno == EIO) {
      break;
    } else if (errno == ESTALE && reopenings++ < most_reopenings) {
      reopen(fd, path);
    } else if (errno != EINTR) {
      throw_file_error("read", path);
    }
  }
  return done;
}

void write_at(const Fd& fd, const fs::path& path, std::uint64_t offset,
              std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  iovec part{const_cast<std::byte*>(bytes.data()), bytes.size()};
  write_at(fd, path, offset, std::span(&part, 1));
}

void write_at(const Fd& fd, const fs::path& path, std::uint64_t offset, std::span<iovec> parts) {
  while (!parts.empty()) {
    const auto batch = static_cast<int>(std::min<std::size_t>(parts.size(), IOV_MAX));
    const ssize_t count = ::pwritev(fd.get(), parts.data(), batch, static_cast<off_t>(offset));
    if (count < 0) {
      if (errno == EINTR) continue;
      throw_file_error("write", path);
    }
    auto written = static_cast<std::size_t>(count);
    offset += written;
    for (; !parts.empty() && written >= parts.front().iov_len; parts = parts.subspan(1)) {
      written -= parts.front().iov_len;
    }
    if (written > 0) {
      parts.front().iov_base = static_cast<std::byte*>(parts.front().iov_base) + written;
      parts.front().iov_len -= written;
    }
  }
}

void resize_file(const Fd& fd, const fs::path& path, std::uint64_t size) {
  while (::ftruncate(fd.get(), static_cast<off_t>(size)) != 0) {
    if (errno != EINTR) throw_file_error("resize", path);
  }
}

void sync_file(const Fd& fd, const fs::path& path) {
  while (::fdatasync(fd.get()) != 0) {
    if (errno == EINVAL) return;  // Some file systems cannot sync a folder.
    if (errno != EINTR) throw_file_error("sync", path);
  }
}

void sync_in_parts(const Fd& fd, const fs::path& path, const std::function<void()>& after_part) {
  constexpr off_t part = off_t{32} << 20U;
  constexpr unsigned write_and_wait =
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  const auto size = static_cast<off_t>(size_of(fd, path));
  for (off_t offset = 0; offset + part < size; offset += part) {
    // An error of the disk is told only once. Any other means that this call is not supported.
    if (::sync_file_range(fd.get(), offset, part, write_and_wait) != 0 &&
        (errno == EIO || errno == ENOSPC || errno == EDQUOT)) {
      throw_file_error("sync", path);
    }
    after_part();
  }
  sync_file(fd, path);
}

void check_written(const Fd& fd, const fs::path& path) {
  // Closing any copy of a descriptor flushes the file.
  const int copy = ::fcntl(fd.get(), F_DUPFD_CLOEXEC, 0);
  if (copy < 0 || (::close(copy) != 0 && errno != EINTR)) throw_file_error("write", path);
}

void remove_file(const fs::path& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) throw_file_error("remove", path);
}

// Not directory_iterator, which ends the process when it cannot allocate.
std::vector<fs::path> list_folder(const fs::path& folder) {
  std::vector<fs::path> files;
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(folder.c_str()), &::closedir);
  if (!stream) {
    if (errno != ENOENT && errno != ESTALE) throw_file_error("list", folder);
    return files;
  }
  while (const dirent* entry = ::readdir(stream.get())) {
    if (entry->d_name[0] != '.') files.push_back(folder / entry->d_name);
  }
  return files;
}

Fd scratch_file(const fs::path& path) {
  const fs::path draft = path.native() + DraftFile::suffix;
  Fd fd = open_file(draft, O_RDWR | O_CREAT | O_TRUNC);
  remove_file(draft);
  return fd;
}

DraftFile::DraftFile(fs::path path)
    : path_(std::move(path)),
      draft_(path_.native() + suffix),
      fd_(open_file(draft_, O_RDWR | O_CREAT | O_TRUNC)) {}

DraftFile::~DraftFile() {
  if (fd_) ::unlink(draft_.c_str());
}

void DraftFile::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  write_at(fd_, path_, offset, bytes);
}

void DraftFile::resize(std::uint64_t size) const { resize_file(fd_, path_, size); }

void DraftFile::publish(bool fsync) {
  if (fsync) sync_file(fd_, path_);
  check_written(fd_, path_);
  if (std::rename(draft_.c_str(), path_.c_str()) != 0) throw_file_error("create", path_);
  fd_.close();
  if (fsync) sync_file(open_file(path_.parent_path(), O_RDONLY), path_.parent_path());
}

}  // namespace tensortap::detail
