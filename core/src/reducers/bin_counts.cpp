#include "tensortap/core/bin_counts.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <string>

#include "kernels/bin_number.h"
#include "kernels/value_blocks.h"
#include "tensortap/core/float_mode.h"
#include "tensortap/core/tensor_copy.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

constexpr std::uint8_t payload_version = 1;
constexpr std::uint32_t octaves = bin_numbers / bins_per_octave;
constexpr std::size_t max_varint_bytes = 10;

/// Everything that is in no logarithmic bin.
struct Unbinned {
  std::uint64_t nan = 0;
  std::uint64_t posinf = 0;
  std::uint64_t neginf = 0;
  std::uint64_t zero = 0;

  void operator+=(const Unbinned& other) {
    nan += other.nan;
    posinf += other.posinf;
    neginf += other.neginf;
    zero += other.zero;
  }
};

std::byte* put_varint(std::uint64_t number, std::byte* out) {
  for (; number >= 0x80; number >>= 7U) *out++ = static_cast<std::byte>(number | 0x80U);
  *out++ = static_cast<std::byte>(number);
  return out;
}

[[noreturn]] void throw_damaged(const std::string& cause) {
  throw DamageError("a stored histogram cannot be read: " + cause);
}

std::uint64_t take_varint(std::span<const std::byte>& bytes) {
  std::uint64_t number = 0;
  for (unsigned shift = 0; !bytes.empty(); shift += 7) {
    const auto byte = std::to_integer<std::uint64_t>(bytes.front());
    bytes = bytes.subspan(1);
    if (shift == 63 && byte > 1) throw_damaged("a count is too large");
    number |= (byte & 0x7FU) << shift;
    if (byte < 0x80) return number;
  }
  throw_damaged("it is cut short");
}

/// Checks `payload`, calling `visit(bin, count)` as it goes.
template <typename Visit>
Unbinned parse(std::span<const std::byte> payload, Visit visit) {
  const std::uint64_t version = take_varint(payload);
  const std::uint64_t resolution = take_varint(payload);
  if (version != payload_version || resolution != bin_resolution) {
    throw_damaged("it has version " + std::to_string(version) + " and resolution " +
                  std::to_string(resolution) + ". If a newer tensortap wrote it, upgrade");
  }
  const Unbinned unbinned{take_varint(payload), take_varint(payload), take_varint(payload),
                          take_varint(payload)};
  for (std::uint64_t bin = 0; !payload.empty(); ++bin) {
    bin += std::min<std::uint64_t>(take_varint(payload), bin_numbers);
    if (bin >= bin_numbers || bin % negative_bin >= zero_bins)
      throw_damaged("a bin is out of range");
    visit(static_cast<std::uint32_t>(bin), take_varint(payload));
  }
  return unbinned;
}

/// The edge of `bin` that is nearer to zero, without its sign. The last bin ends at the largest
/// double.
double inner_edge(std::uint32_t bin) {
  if (bin == zero_bins) return std::numeric_limits<double>::max();
  return std::bit_cast<double>(std::uint64_t{bin} << bin_shift);
}

/// Bins come in ascending order. One empty bin bridges a gap.
void append_bin(Histogram& histogram, double low, double high, std::uint64_t count) {
  if (histogram.edges.empty() || histogram.edges.back() != low) {
    if (!histogram.edges.empty()) histogram.counts.push_back(0);
    histogram.edges.push_back(low);
  }
  histogram.edges.push_back(high);
  histogram.counts.push_back(count);
}

}  // namespace

/// Only the octaves in use are ever initialised, read or cleared, so the size of `counts` costs
/// address space and no time.
struct BinCounts::State {
  Unbinned unbinned;
  std::array<std::uint64_t, octaves / 64> used{};  ///< a bit for each octave
  std::array<std::uint64_t, bin_numbers> counts;

  State() {}  // NOLINT(modernize-use-equals-default): that would let make_unique zero `counts`

  [[nodiscard]] bool is_used(std::uint32_t bin) const {
    const std::uint32_t octave = bin / bins_per_octave;
    return ((used[octave / 64] >> (octave % 64)) & 1U) != 0;
  }

  void use(std::uint32_t bin) {
    if (is_used(bin)) return;
    const std::uint32_t octave = bin / bins_per_octave;
    used[octave / 64] |= std::uint64_t{1} << (octave % 64);
    std::fill_n(&counts[bin - bin % bins_per_octave], bins_per_octave, 0);
  }

  void add(std::uint32_t bin, std::uint64_t count) {
    use(bin);
    counts[bin] += count;
  }

  [[nodiscard]] std::uint64_t zeros() const {
    if (!is_used(zero_bins)) return unbinned.zero;
    return std::accumulate(&counts[zero_bins], &counts[negative_bin], unbinned.zero);
  }

  /// Calls `visit(bin, count)` for the bins that are not empty, by ascending number.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (std::uint32_t word = 0; word < used.size(); ++word) {
      for (std::uint64_t bits = used[word]; bits != 0; bits &= bits - 1) {
        const std::uint32_t first =
            (word * 64 + static_cast<std::uint32_t>(std::countr_zero(bits))) * bins_per_octave;
        if (first == zero_bins) continue;
        // Which bins are empty is unpredictable, so find out without branching.
        std::uint32_t filled = 0;
#pragma GCC unroll 16
        for (std::uint32_t i = 0; i < bins_per_octave; ++i) {
          filled |= static_cast<std::uint32_t>(counts[first + i] != 0) << i;
        }
        for (; filled != 0; filled &= filled - 1) {
          const std::uint32_t bin = first + static_cast<std::uint32_t>(std::countr_zero(filled));
          visit(bin, counts[bin]);
        }
      }
    }
  }

  /// The vectorised way, for ordinary floats. Returns false, and adds nothing, for others.
  bool add_floats(const ValueBlock& block, std::uint64_t weight) {
    if (block.dtype == DType::float64) return false;
    alignas(64) std::array<std::uint32_t, ValueBlock::max_floats> storage;
    const std::optional<BinRange> range = find_bins(block, storage.data());
    if (!range) return false;
    const std::span<const std::uint32_t> bins(storage.data(), block.count);
    if (range->last - range->first > block.count) {
      for (const std::uint32_t bin : bins) use(bin);
    } else {
      use(zero_bins);
      for (std::uint32_t bin = range->first - range->first % bins_per_octave; bin <= range->last;
           bin += bins_per_octave) {
        use(bin);
        use(bin + negative_bin);
      }
    }
#pragma GCC unroll 8
    for (const std::uint32_t bin : bins) counts[bin] += weight;
    return true;
  }

  void add_value(double value, std::uint64_t weight) {
    constexpr std::uint64_t infinity = 0x7FF0'0000'0000'0000;
    const auto bits = std::bit_cast<std::uint64_t>(value);
    const std::uint64_t sign = bits >> 63U;
    const std::uint64_t magnitude = bits & ~(sign << 63U);
    if (magnitude == 0) {
      unbinned.zero += weight;
    } else if (magnitude < infinity) {
      add(static_cast<std::uint32_t>((bits - sign) >> bin_shift), weight);
    } else if (magnitude > infinity) {
      unbinned.nan += weight;
    } else {
      (sign != 0 ? unbinned.neginf : unbinned.posinf) += weight;
    }
  }

  void add_any(const ValueBlock& block, std::uint64_t weight) {
    std::array<double, 512> storage;
    const auto* data = static_cast<const std::byte*>(block.data);
    for (std::size_t done = 0; done < block.count; done += storage.size()) {
      const std::span<double> values(storage.data(), std::min(storage.size(), block.count - done));
      widen(block.dtype, data + done * element_size(block.dtype), values);
      for (const double value : values) add_value(value, weight);
    }
  }
};

BinCounts::BinCounts() : state_(std::make_unique<State>()) {}
BinCounts::BinCounts(BinCounts&&) noexcept = default;
BinCounts& BinCounts::operator=(BinCounts&&) noexcept = default;
BinCounts::~BinCounts() = default;

void BinCounts::add(const TensorView& tensor) {
  if (tensor.element_count() == 0 || element_size(tensor.dtype) == 0) return;
  const DefaultFloatMode mode;
  const Elements elements = Elements::in_any_order(tensor);
  ValueBlocks blocks(elements, 0, elements.count);
  for (auto block = blocks.next(); block.count != 0; block = blocks.next()) {
    add(block, elements.repeats);
  }
}

void BinCounts::add(const ValueBlock& block, std::uint64_t weight) {
  block.for_each_piece([&](const ValueBlock& piece) {
    if (!state_->add_floats(piece, weight)) state_->add_any(piece, weight);
  });
}

void BinCounts::add(const BinCounts& other) {
  other.state_->for_each(
      [this](std::uint32_t bin, std::uint64_t count) { state_->add(bin, count); });
  Unbinned unbinned = other.state_->unbinned;
  unbinned.zero = other.state_->zeros();
  state_->unbinned += unbinned;
}

void BinCounts::add_zeros(std::uint64_t count) { state_->unbinned.zero += count; }

void BinCounts::add_nonfinite(std::uint64_t nan, std::uint64_t posinf, std::uint64_t neginf) {
  state_->unbinned += {.nan = nan, .posinf = posinf, .neginf = neginf};
}

void BinCounts::add_to_bin(bool negative, std::uint32_t magnitude, std::uint64_t count) {
  state_->add(magnitude + (negative ? negative_bin : 0), count);
}

std::size_t BinCounts::most_bytes(std::size_t bins, std::uint64_t values) noexcept {
  // A gap takes one byte, unless it skips 128 bins or more. Counts are longest when they are equal.
  const std::size_t filled = std::min<std::uint64_t>(bins, values);
  const auto count_bytes = static_cast<std::size_t>(std::bit_width(values / bins) / 7) + 2;
  return (6 * max_varint_bytes) + (filled * (1 + count_bytes)) +
         (2 * std::min<std::size_t>(filled, bin_numbers / 128));
}

void BinCounts::add_encoded(std::span<const std::byte> payload) {
  // Check all of it first, so that a damaged payload adds nothing.
  const Unbinned unbinned = parse(payload, [](std::uint32_t, std::uint64_t) {});
  parse(payload, [this](std::uint32_t bin, std::uint64_t count) { state_->add(bin, count); });
  state_->unbinned += unbinned;
}

void BinCounts::clear() noexcept {
  state_->unbinned = {};
  state_->used = {};
}

void BinCounts::encode(std::vector<std::byte>& payload) const {
  const Unbinned& unbinned = state_->unbinned;
  const std::array<std::uint64_t, 6> header = {payload_version, bin_resolution,  unbinned.nan,
                                               unbinned.posinf, unbinned.neginf, state_->zeros()};
  std::size_t most_bins = 0;
  for (const std::uint64_t bits : state_->used) {
    if (bits != 0) most_bins += static_cast<std::size_t>(std::popcount(bits)) * bins_per_octave;
  }
  payload.resize(header.size() * max_varint_bytes + most_bins * (3 + max_varint_bytes));
  std::byte* out = payload.data();
  for (const std::uint64_t number : header) out = put_varint(number, out);
  std::uint32_t next = 0;
  state_->for_each([&](std::uint32_t bin, std::uint64_t count) {
    out = put_varint(count, put_varint(bin - next, out));
    next = bin + 1;
  });
  payload.resize(static_cast<std::size_t>(out - payload.data()));
}

Histogram BinCounts::histogram() const {
  const DefaultFloatMode mode;
  Histogram result;
  result.nan = state_->unbinned.nan;
  result.posinf = state_->unbinned.posinf;
  result.neginf = state_->unbinned.neginf;
  std::vector<std::uint32_t> positive;
  std::vector<std::uint32_t> negative;
  state_->for_each([&](std::uint32_t bin, std::uint64_t /*count*/) {
    (bin < negative_bin ? positive : negative).push_back(bin % negative_bin);
  });
  std::ranges::reverse(negative);

  constexpr double above_zero = std::numeric_limits<double>::denorm_min();
  for (const std::uint32_t bin : negative) {
    append_bin(result, -inner_edge(bin + 1), 0 - inner_edge(bin),
               state_->counts[bin + negative_bin]);
  }
  if (const std::uint64_t zeros = state_->zeros(); zeros != 0)
    append_bin(result, 0, above_zero, zeros);
  for (const std::uint32_t bin : positive) {
    append_bin(result, bin == 0 ? above_zero : inner_edge(bin), inner_edge(bin + 1),
               state_->counts[bin]);
  }
  return result;
}

}  // namespace tensortap::detail
