#pragma once

#include <cstddef>
#include <vector>

#include "tensortap/storage/segment_format.h"

namespace tensortap::detail {

struct Hdf5Header {
  std::vector<std::byte> bytes;  ///< the file up to its first dataset, with an empty user block
  Offsets offsets;
};

/// Has libhdf5 lay out a segment, in memory: it never sees the disk, whose failures it handles
/// badly. Changing the last dataset's extent moves nothing. No extent in use may be 0.
Hdf5Header make_hdf5_header(Series series, const Extents& extents, std::uint64_t zones);

}  // namespace tensortap::detail
