#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

// Chunks as HDF5's shuffle and deflate filters make them: a zlib stream of planes, which are all
// the elements' first bytes, then all their second bytes, and so on.
namespace tensortap::detail {

std::vector<std::byte> deflate_chunk(std::span<const std::byte> elements, std::size_t element_size);
/// Fills `elements`, which has their original size. False if `chunk` is malformed.
bool inflate_chunk(std::span<const std::byte> chunk, std::size_t element_size,
                   std::span<std::byte> elements);

/// Below `first_plane_offset`, the value of all of a plane's bytes. Otherwise that much more than
/// the offset in its chunk from which the plane can be inflated alone.
using PlaneStart = std::uint32_t;
inline constexpr PlaneStart first_plane_offset = 256;

/// Makes a chunk one plane at a time. Each gets the coding that suits it, which is smaller and
/// several times faster than one for all, and lets a reader pass over the planes it does not need.
class PlaneDeflater {
 public:
  PlaneDeflater();
  ~PlaneDeflater();

  /// Begins a chunk whose planes are padded to `plane_size`, which is below 65,536.
  void begin(std::size_t plane_size);
  PlaneStart add(std::span<const std::byte> plane);
  PlaneStart add_constant(std::byte value);
  /// Valid until the next `begin`.
  std::span<const std::byte> finish();

 private:
  class Stream;
  struct Coded {
    std::vector<std::byte> bytes;
    std::uint64_t adler = 0;
  };

  void repeat(std::byte value, std::size_t count);
  void flush_repeats();

  std::unique_ptr<Stream> matching_;
  std::unique_ptr<Stream> counting_;
  std::size_t plane_size_ = 0;
  std::vector<std::byte> chunk_;
  std::uint64_t adler_ = 0;
  std::pair<std::byte, std::size_t> repeats_{};  // equal bytes that wait for more
  std::map<std::pair<std::byte, std::size_t>, Coded> coded_repeats_;
};

/// Fills `plane` from the bytes at its start. False if they are malformed.
bool inflate_plane(std::span<const std::byte> stored, std::span<std::byte> plane);

}  // namespace tensortap::detail
