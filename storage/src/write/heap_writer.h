#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "tensortap/core/file.h"

namespace tensortap::detail {

/// Gathers payloads into large writes at the end of a segment's heap.
class HeapWriter {
 public:
  /// `fd` and `path` must outlive it.
  HeapWriter(const Fd& fd, const std::filesystem::path& path, std::uint64_t offset,
             std::uint64_t capacity);

  /// `bytes` must stay valid until `flush`.
  void add(std::span<const std::byte> bytes);
  void flush();

 private:
  void allocate_ahead();
  void release_cache();

  const Fd& fd_;
  const std::filesystem::path& path_;
  std::uint64_t end_;  // these five are offsets in the file
  std::uint64_t allocated_;
  std::uint64_t written_;
  std::uint64_t written_back_;
  std::uint64_t released_;
  std::uint64_t pending_size_ = 0;
  std::vector<iovec> pending_;
  std::vector<std::byte> copies_;  // never grows past its capacity, since pending_ points into it
};

}  // namespace tensortap::detail
