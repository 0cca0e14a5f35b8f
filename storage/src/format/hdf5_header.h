#pragma once

#include <cstddef>
#include <vector>

#include "tensortap/storage/segment_format.h"

namespace tensortap::detail {

struct Hdf5Header {
  std::vector<std::byte> bytes;  ///< the file up to its first dataset, with an empty user block
  Offsets offsets;
};

/// For a plain segment of the locator's series and version. Changing the last dataset's extent
/// moves nothing. No extent in use may be 0.
Hdf5Header make_hdf5_header(const Locator& locator, const Extents& extents, std::uint64_t zones);

}  // namespace tensortap::detail
