// The Gpu's part in launching kernels.

#include <algorithm>
#include <bit>
#include <utility>

#include "gpu/cuda/gpu.h"

namespace tensortap::detail::gpu {
namespace {

constexpr std::size_t least_scratch = std::size_t{1} << 18U;
/// Fewer values are not worth a block's merges.
constexpr U64 least_block_values = 16384;
/// Blocks of a table differ in size, so several turns of them keep the device evenly busy.
constexpr U64 table_turns = 4;
/// Enough writes under way to fill the bus, with most of the device left to other streams.
constexpr U64 most_copy_blocks = 64;

U64 parts_of(U64 whole, U64 part) noexcept { return (whole + part - 1) / part; }

template <typename T>
T* claim(std::byte*& next, std::size_t count) noexcept {
  return reinterpret_cast<T*>(std::exchange(next, next + (count * sizeof(T))));
}

struct ScratchNeed {
  std::size_t cells, sketch, tickets, bins;

  explicit ScratchNeed(const Row& row) noexcept
      : cells(row.splits > 1 ? std::size_t{row.tiles} * row.splits * row.width : 0),
        sketch((row.extras & with_fingerprint) != 0 ? std::size_t{row.splits} * sketch_sums : 0),
        tickets(1 + (row.splits > 1 ? row.tiles : 0)),
        bins((row.extras & with_histogram) != 0 ? bin_count : 0) {}
};

}  // namespace

void Gpu::grow(Scratch::Buffer& buffer, std::size_t size, std::optional<void*> stream) const {
  if (size <= buffer.size) return;
  size = std::max(std::bit_ceil(size), least_scratch);
  const OutsideCaptures outside(driver_);
  Driver::Address address = 0;
  driver_.check(driver_.allocate(&address, size), "allocate on the device");
  driver_.check(driver_.set_bytes(address, 0, size, stream.value_or(own_stream_)), "clear memory");
  if (!stream) driver_.check(driver_.stream_synchronize(own_stream_), "clear memory");
  buffer = {reinterpret_cast<std::byte*>(address), size};  // NOLINT(performance-no-int-to-ptr)
}

U32 Gpu::place(std::span<Reading* const> readings, Scratch& scratch,
               std::optional<void*> stream) const {
  U64 values = 0;
  for (const Reading* reading : readings) values += reading->value_count();
  const U64 turns = readings.size() > 1 ? table_turns : 1;
  const U64 share = std::max(parts_of(values, turns * resident_blocks_), least_block_values);
  U32 blocks = 0;
  std::size_t partial_bytes = 0;
  std::size_t counter_bytes = 0;
  for (Reading* reading : readings) {
    Row& row = reading->row;
    row.splits =
        static_cast<U32>(std::max<U64>(parts_of(reading->value_count(), share) / row.tiles, 1));
    row.first_block = std::exchange(blocks, blocks + (row.tiles * row.splits));
    const ScratchNeed need(row);
    partial_bytes += (need.cells * sizeof(Sums)) + (need.sketch * sizeof(double));
    counter_bytes += (need.tickets + need.bins) * sizeof(U32);
  }
  grow(scratch.partials, std::max<std::size_t>(partial_bytes, 1), stream);
  grow(scratch.counters, counter_bytes, stream);

  std::byte* partials = scratch.partials.address;
  std::byte* counters = scratch.counters.address;
  for (Reading* reading : readings) {
    Row& row = reading->row;
    const ScratchNeed need(row);
    row.partial_cells = claim<Sums>(partials, need.cells);
    row.partial_sketches = claim<double>(partials, need.sketch);
    row.tickets = claim<U32>(counters, need.tickets);
    row.bin_totals = claim<U32>(counters, need.bins);
    if (row.format == Format::one_byte) {
      row.byte_values = reinterpret_cast<const double*>(byte_values_.address) +
                        (256 * static_cast<std::size_t>(reading->dtype));
    }
  }
  return blocks;
}

void Gpu::address(Reading& reading, std::size_t more) const {
  Row& row = reading.row;
  reading.parcel = std::make_shared<Parcel>(*this, reading.result_size() + more);
  row.receipt = reading.parcel->receipt();
  std::byte* next = reading.parcel->data();
  row.cells = claim<Sums>(next, row.kept.size);
  row.sketch = claim<double>(next, (row.extras & with_fingerprint) != 0 ? sketch_sums : 0);
  row.bins = claim<U32>(next, 0);
}

void Gpu::upload(std::span<const Row> rows, Row* table, void* stream) const {
  driver_.check(driver_.copy_to_device(reinterpret_cast<Driver::Address>(table), rows.data(),
                                       rows.size_bytes(), stream),
                "copy to the device");
}

void Gpu::launch(void* kernel, U32 blocks, void* arguments, void* stream) const {
  driver_.check(
      driver_.launch(kernel, blocks, 1, 1, block_threads, 1, 1, 0, stream, &arguments, nullptr),
      "launch a kernel");
}

void Gpu::reduce(std::span<Reading* const> readings, void* stream) {
  const CurrentContext current = enter();
  const std::scoped_lock lock(mutex_);
  Scratch& scratch = scratch_by_stream_[stream];
  const U32 blocks = place(readings, scratch, stream);
  // The table's copy on the host has to last until it has been read, so it lies in a Parcel.
  const std::size_t table_size =
      readings.size() > most_inline_rows ? readings.size() * sizeof(Row) : 0;
  for (Reading* reading : readings) address(*reading, reading == readings[0] ? table_size : 0);

  ReduceArguments arguments{};
  arguments.row_count = readings.size();
  const std::span rows(table_size != 0 ? readings[0]->rows_after_result() : &arguments.rows[0],
                       readings.size());
  std::ranges::transform(readings, rows.begin(), &Reading::row);
  if (table_size != 0) {
    grow(scratch.table, table_size, stream);
    arguments.table = reinterpret_cast<Row*>(scratch.table.address);
    upload(rows, arguments.table, stream);
  }
  launch(reduce_kernel_, blocks, &arguments, stream);
  for (const Reading* reading : readings) reading->parcel->mark_sent();
}

Row* Gpu::make_table(std::size_t rows) {
  const CurrentContext current = enter();
  Scratch::Buffer table;
  grow(table, rows * sizeof(Row), std::nullopt);
  return reinterpret_cast<Row*>(table.address);
}

void Gpu::capture(std::span<Reading* const> readings, Row* table, Scratch& scratch, void* stream) {
  const CurrentContext current = enter();
  ReduceArguments arguments{};
  arguments.table = table;
  arguments.row_count = readings.size();
  launch(reduce_kernel_, place(readings, scratch, std::nullopt), &arguments, stream);
}

std::shared_ptr<Parcel> Gpu::copy(const TensorView& tensor, std::uint64_t offset, std::size_t size,
                                  std::byte* pinned, void* stream) {
  const CurrentContext current = enter();
  auto parcel = std::make_shared<Parcel>(*this, pinned != nullptr ? 0 : size);
  auto target = reinterpret_cast<Driver::Address>(parcel->data());
  if (pinned != nullptr) {
    driver_.check(driver_.host_get_device_pointer(&target, pinned, 0), "find the ring");
  }
  CopyArguments arguments = plan_copy(tensor, offset, size, target);
  arguments.receipt = parcel->receipt();
  const U64 blocks = std::min(parts_of(arguments.count, U64{4} * block_threads), most_copy_blocks);

  const std::scoped_lock lock(mutex_);
  Scratch::Buffer& counters = scratch_by_stream_[stream].counters;
  grow(counters, sizeof(U32), stream);
  arguments.ticket = reinterpret_cast<U32*>(counters.address);
  launch(copy_kernel_, static_cast<U32>(blocks), &arguments, stream);
  parcel->mark_sent();
  return parcel;
}

}  // namespace tensortap::detail::gpu
