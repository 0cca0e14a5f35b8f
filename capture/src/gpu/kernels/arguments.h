#pragma once

// All that the host and the kernels say to each other. NVRTC compiles this too, and has no standard
// headers.
// NOLINTBEGIN(modernize-avoid-c-arrays)
namespace tensortap::detail::gpu {

using U32 = unsigned;
using U64 = unsigned long long;
using I64 = long long;

constexpr U32 block_threads = 256;
constexpr U32 most_axes = 8;

/// Some dimensions of a tensor, the fastest first.
struct Axes {
  U64 size;  ///< the product of the extents
  U64 count;
  U64 extents[most_axes];
  I64 strides[most_axes];  ///< in bytes
};

/// The numbers are those of DType.
enum class Format : unsigned char {
  unset = 0,
  one_byte = 2,  ///< any such type, by a table of its values
  uint16 = 4,
  int16,
  uint32,
  int32,
  uint64,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex32,
  complex64,
  complex128,
};

// What a Row wants besides statistics.
constexpr U32 with_moments = 1;
constexpr U32 with_histogram = 2;
constexpr U32 with_fingerprint = 4;

/// Of the values of one cell.
struct Sums {
  U64 finite, nan, posinf, neginf, zero;
  U64 hash;
  // Of the finite ones:
  double min, max;
  double origin;      ///< one of them, so that a large mean cancels no digits
  double scale;       ///< a power of two that keeps the powers in range
  double powers[4];   ///< the sums of the first four powers of (value - origin) * scale
  double magnitudes;  ///< the sum of |value| * scale
  double least;       ///< the smallest magnitude above zero, or 0
  U64 padding;        ///< an odd number of words spreads neighbours over shared memory's banks
};

constexpr U32 sketch_sums = 64;

/// A device's bins are those that float32 can reach. Bin `2 * i + negative` is the stored bin of
/// that sign whose magnitude has the number `first_bin + i`.
constexpr U32 first_bin = (1023 - 150) * 16;
constexpr U32 bin_count = 2 * (150 + 128) * 16;

/// The start of every result, in mapped host memory.
struct Receipt {
  U64 arrived;       ///< set last, after a system-wide fence
  U64 began, ended;  ///< by the device's clock, in nanoseconds
  U64 padding;
};

/// One reading of one tensor, by `tiles * splits` blocks. A tile is `width` cells, and each of its
/// blocks reads a part of their values.
struct Row {
  const unsigned char* data;
  Axes kept;     ///< a cell for each index
  Axes reduced;  ///< a cell's values
  const double* byte_values;
  U64 first_position;  ///< of a shard in the whole, for a fingerprint

  // In mapped host memory.
  Receipt* receipt;  ///< null if the row is not due
  Sums* cells;
  double* sketch;
  U32* bins;

  // In device memory. Every launch finds the counters at zero, and leaves them so.
  Sums* partial_cells;
  double* partial_sketches;
  U32* tickets;  ///< the row's, and then each tile's
  U32* bin_totals;

  U32 first_block, tiles, splits, width;
  U32 extras;
  Format format;
};

constexpr U32 most_inline_rows = 2;

struct ReduceArguments {
  Row* table;  ///< in device memory; if null, the rows are below
  U64 row_count;
  Row rows[most_inline_rows];
};

/// Gathers `count` words of `word_size` bytes, from the word `first` on, into mapped host memory.
struct CopyArguments {
  const unsigned char* data;
  Axes words;
  U64 word_size, first, count;
  unsigned char* target;
  Receipt* receipt;
  U32* ticket;
};

}  // namespace tensortap::detail::gpu
// NOLINTEND(modernize-avoid-c-arrays)
