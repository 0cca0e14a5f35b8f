#include "write/heap_writer.h"

#include <fcntl.h>

#include <algorithm>

#include "format/file_io.h"

namespace tensortap::detail {
namespace {

// Below this, a copy costs less than the kernel's work for one more part of a write.
constexpr std::size_t copy_below = 1024;
// Small enough that the bytes are still in the cache from being hashed.
constexpr std::size_t batch_size = std::size_t{512} << 10U;
// A heap that stays smaller than this takes no more of the disk than it uses.
constexpr std::uint64_t allocate_from = std::uint64_t{4} << 20U;
constexpr std::uint64_t allocate_stride = std::uint64_t{8} << 20U;
constexpr std::uint64_t cache_lag = std::uint64_t{64} << 20U;
constexpr std::uint64_t cache_stride = std::uint64_t{16} << 20U;

}  // namespace

HeapWriter::HeapWriter(const Fd& fd, const std::filesystem::path& path, std::uint64_t offset,
                       std::uint64_t capacity)
    : fd_(fd),
      path_(path),
      end_(offset + capacity),
      allocated_(offset + allocate_from),
      written_(offset),
      written_back_(offset),
      released_(offset) {}

void HeapWriter::add(std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  if (bytes.size() < copy_below) {
    copies_.reserve(batch_size + copy_below);
    copies_.insert(copies_.end(), bytes.begin(), bytes.end());
    bytes = std::span(copies_).last(bytes.size());
  }
  if (!pending_.empty() &&
      static_cast<std::byte*>(pending_.back().iov_base) + pending_.back().iov_len == bytes.data()) {
    pending_.back().iov_len += bytes.size();
  } else {
    pending_.push_back({const_cast<std::byte*>(bytes.data()), bytes.size()});
  }
  pending_size_ += bytes.size();
  if (pending_size_ >= batch_size) flush();
}

void HeapWriter::flush() {
  allocate_ahead();
  write_at(fd_, path_, written_, pending_);
  written_ += pending_size_;
  pending_size_ = 0;
  pending_.clear();
  copies_.clear();
  release_cache();
}

// ext4 takes a quarter less time to write to blocks that it has allocated in one go. Sealing gives
// back what is left. If this fails, the write says whether it matters.
void HeapWriter::allocate_ahead() {
  const std::uint64_t needed = written_ + pending_size_;
  if (needed <= allocated_) return;
  allocated_ = std::min(end_, needed + allocate_stride);
  ::fallocate(fd_.get(), FALLOC_FL_KEEP_SIZE, static_cast<off_t>(written_),
              static_cast<off_t>(allocated_ - written_));
}

// Leaves the page cache to the data loader. Both calls are hints, so their failure is none of ours.
void HeapWriter::release_cache() {
  for (; written_ >= written_back_ + cache_lag + cache_stride; written_back_ += cache_stride) {
    ::sync_file_range(fd_.get(), static_cast<off_t>(written_back_), cache_stride,
                      SYNC_FILE_RANGE_WRITE);
  }
  // Only pages that have reached the disk can go, so this trails the writing back.
  for (; written_back_ >= released_ + cache_lag + cache_stride; released_ += cache_stride) {
    ::posix_fadvise(fd_.get(), static_cast<off_t>(released_), cache_stride, POSIX_FADV_DONTNEED);
  }
}

}  // namespace tensortap::detail
