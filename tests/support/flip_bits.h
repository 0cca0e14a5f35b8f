#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>

#include "tensortap/core/file.h"

namespace tensortap::testing {

/// Doing it twice mends the file.
inline void flip(const std::filesystem::path& file, std::uint64_t offset, unsigned bits) {
  const detail::Fd fd = detail::open_file(file, O_RDWR);
  unsigned char byte = 0;
  ASSERT_EQ(::pread(fd.get(), &byte, 1, static_cast<off_t>(offset)), 1);
  byte ^= bits;
  ASSERT_EQ(::pwrite(fd.get(), &byte, 1, static_cast<off_t>(offset)), 1);
}

}  // namespace tensortap::testing
