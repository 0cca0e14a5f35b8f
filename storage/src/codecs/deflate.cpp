#include "codecs/deflate.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <new>

namespace tensortap::detail {
namespace {

constexpr int window_bits = 12;

// zlib takes its input without const.
Bytef* for_zlib(const std::byte* bytes) {
  return reinterpret_cast<Bytef*>(const_cast<std::byte*>(bytes));
}

/// What coding each byte by its frequency would take.
double huffman_size(std::span<const std::byte> plane) {
  constexpr double code_table_size = 48;
  std::array<std::uint32_t, 256> counts{};
  for (const std::byte byte : plane) ++counts[std::to_integer<std::size_t>(byte)];
  const auto total = static_cast<double>(plane.size());
  double bits = 0;
  for (const double count : counts) bits += count > 0 ? count * std::log2(total / count) : 0;
  return code_table_size + (std::max(bits, total) / 8);
}

/// Whether runs of four bytes come back often enough to be worth a search.
bool has_repeats(std::span<const std::byte> plane) {
  constexpr unsigned hash_bits = 11;
  std::array<std::uint32_t, std::size_t{1} << hash_bits> seen{};
  std::size_t repeats = 0;
  for (std::size_t i = 0; i + sizeof(std::uint32_t) <= plane.size(); ++i) {
    std::uint32_t word = 0;
    std::memcpy(&word, &plane[i], sizeof word);
    repeats += std::exchange(seen[(word * 0x9E3779B1U) >> (32 - hash_bits)], word) == word ? 1 : 0;
  }
  return repeats * 4 > plane.size();
}

void append_stored_block(std::span<const std::byte> plane, std::vector<std::byte>& out) {
  const std::size_t size = plane.size();
  for (const std::size_t byte : {std::size_t{0}, size, size >> 8U, ~size, ~size >> 8U}) {
    out.push_back(static_cast<std::byte>(byte));
  }
  out.insert(out.end(), plane.begin(), plane.end());
}

struct Inflater {
  z_stream stream{};

  Inflater() {
    if (inflateInit2(&stream, -window_bits) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream); }
};

}  // namespace

std::vector<std::byte> deflate_chunk(std::span<const std::byte> elements,
                                     std::size_t element_size) {
  const std::size_t count = elements.size() / element_size;
  std::vector<std::byte> planes(elements.size());
  for (std::size_t plane = 0; plane < element_size; ++plane) {
    for (std::size_t i = 0; i < count; ++i) {
      planes[(plane * count) + i] = elements[(i * element_size) + plane];
    }
  }
  uLongf size = compressBound(planes.size());
  std::vector<std::byte> chunk(size);
  constexpr int level = 4;
  if (compress2(for_zlib(chunk.data()), &size, for_zlib(planes.data()), planes.size(), level) !=
      Z_OK) {
    throw std::bad_alloc();
  }
  chunk.resize(size);
  return chunk;
}

bool inflate_chunk(std::span<const std::byte> chunk, std::size_t element_size,
                   std::span<std::byte> elements) {
  std::vector<std::byte> planes(elements.size());
  uLongf size = planes.size();
  const int result =
      uncompress(for_zlib(planes.data()), &size, for_zlib(chunk.data()), chunk.size());
  if (result == Z_MEM_ERROR) throw std::bad_alloc();
  if (result != Z_OK || size != planes.size()) return false;
  const std::size_t count = elements.size() / element_size;
  for (std::size_t plane = 0; plane < element_size; ++plane) {
    for (std::size_t i = 0; i < count; ++i) {
      elements[(i * element_size) + plane] = planes[(plane * count) + i];
    }
  }
  return true;
}

class PlaneDeflater::Stream {
 public:
  explicit Stream(int strategy) {
    constexpr int memory_level = 7;  // a whole plane in one block
    if (deflateInit2(&stream_, 1, Z_DEFLATED, -window_bits, memory_level, strategy) != Z_OK) {
      throw std::bad_alloc();
    }
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { deflateEnd(&stream_); }

  /// Appends blocks that refer to nothing before them, and end at a whole byte.
  void append(std::span<const std::byte> bytes, std::vector<std::byte>& out) {
    constexpr std::size_t flush_marker_size = 16;
    deflateReset(&stream_);
    const std::size_t start = out.size();
    out.resize(start + deflateBound(&stream_, bytes.size()) + flush_marker_size);
    stream_.next_in = for_zlib(bytes.data());
    stream_.avail_in = static_cast<uInt>(bytes.size());
    stream_.next_out = for_zlib(&out[start]);
    stream_.avail_out = static_cast<uInt>(out.size() - start);
    deflate(&stream_, Z_SYNC_FLUSH);
    out.resize(out.size() - stream_.avail_out);
  }

 private:
  z_stream stream_{};
};

PlaneDeflater::PlaneDeflater()
    : matching_(std::make_unique<Stream>(Z_DEFAULT_STRATEGY)),
      counting_(std::make_unique<Stream>(Z_RLE)) {}

PlaneDeflater::~PlaneDeflater() = default;

void PlaneDeflater::begin(std::size_t plane_size) {
  plane_size_ = plane_size;
  chunk_ = {std::byte{0x78}, std::byte{0x01}};  // zlib's header
  adler_ = adler32(0, nullptr, 0);
}

PlaneStart PlaneDeflater::add(std::span<const std::byte> plane) {
  flush_repeats();
  const std::size_t start = chunk_.size();
  const double by_frequency = huffman_size(plane);
  // Stored bytes are read ten times faster than coded ones, so coding must gain something.
  const double worthwhile = 0.96 * static_cast<double>(plane.size());
  if (has_repeats(plane)) matching_->append(plane, chunk_);
  const auto matched = static_cast<double>(chunk_.size() - start);
  if (matched == 0 || matched > std::min(by_frequency, worthwhile)) {
    chunk_.resize(start);
    if (by_frequency < worthwhile) {
      counting_->append(plane, chunk_);
    } else {
      append_stored_block(plane, chunk_);
    }
  }
  adler_ = adler32_z(adler_, for_zlib(plane.data()), plane.size());
  repeat(std::byte{}, plane_size_ - plane.size());
  return first_plane_offset + static_cast<PlaneStart>(start);
}

PlaneStart PlaneDeflater::add_constant(std::byte value) {
  repeat(value, plane_size_);
  return std::to_integer<PlaneStart>(value);
}

void PlaneDeflater::repeat(std::byte value, std::size_t count) {
  if (value != repeats_.first) flush_repeats();
  repeats_ = {value, repeats_.second + count};
}

// Most planes are constant, in the same way in every chunk, so each such run is coded once.
void PlaneDeflater::flush_repeats() {
  const auto [value, count] = repeats_;
  if (count == 0) return;
  Coded& coded = coded_repeats_[repeats_];
  if (coded.bytes.empty()) {
    const std::vector<std::byte> bytes(count, value);
    counting_->append(bytes, coded.bytes);
    coded.bytes.shrink_to_fit();
    coded.adler = adler32_z(adler32(0, nullptr, 0), for_zlib(bytes.data()), count);
  }
  chunk_.insert(chunk_.end(), coded.bytes.begin(), coded.bytes.end());
  adler_ = adler32_combine(adler_, coded.adler, static_cast<z_off_t>(count));
  repeats_.second = 0;
}

std::span<const std::byte> PlaneDeflater::finish() {
  flush_repeats();
  chunk_.insert(chunk_.end(), {std::byte{0x03}, std::byte{0x00}});  // an empty last block
  for (const unsigned shift : {24U, 16U, 8U, 0U}) {
    chunk_.push_back(static_cast<std::byte>(adler_ >> shift));
  }
  return chunk_;
}

bool inflate_plane(std::span<const std::byte> stored, std::span<std::byte> plane) {
  thread_local Inflater inflater;
  z_stream& stream = inflater.stream;
  inflateReset(&stream);
  stream.next_in = for_zlib(stored.data());
  stream.avail_in = static_cast<uInt>(stored.size());
  stream.next_out = for_zlib(plane.data());
  stream.avail_out = static_cast<uInt>(plane.size());
  // Z_BLOCK, or zlib would go on to build the next plane's code table.
  int result = Z_OK;
  while (result == Z_OK && stream.avail_out > 0) result = inflate(&stream, Z_BLOCK);
  if (result == Z_MEM_ERROR) throw std::bad_alloc();
  return stream.avail_out == 0;
}

}  // namespace tensortap::detail
