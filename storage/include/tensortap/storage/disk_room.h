#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace tensortap::detail {

/// The free bytes of the folder's disk, less those that `min_free` keeps. The highest number if the
/// file system reports no size. Throws Error.
std::uint64_t room_above_min_free(const std::filesystem::path& folder,
                                  std::optional<std::uint64_t> min_free);

}  // namespace tensortap::detail
