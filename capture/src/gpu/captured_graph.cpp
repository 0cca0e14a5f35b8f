#include "gpu/captured_graph.h"

#include <algorithm>
#include <utility>

namespace tensortap::detail {

std::uint32_t CapturedGraph::next_call(Site& site) {
  const std::scoped_lock lock(mutex_);
  return calls_[&site]++;
}

void CapturedGraph::add(Site& site, std::uint32_t call, const DeviceTensor& tensor,
                        const std::optional<gpu::TensorWork>& work) {
  const std::scoped_lock lock(mutex_);
  const TensorView& view = tensor.view;
  Tap& tap = taps_.emplace_back(Tap{.site = &site,
                                    .call = call,
                                    .data = view.data,
                                    .dtype = view.dtype,
                                    .shape = {view.shape.begin(), view.shape.end()},
                                    .strides = {view.strides.begin(), view.strides.end()}});
  if (!work || work->readings.empty()) return;

  gpu::Gpu& device = *gpu::Gpu::find(device_);
  std::vector<gpu::Reading*> readings;
  for (const auto& reading : work->readings) readings.push_back(reading.get());
  if (row_count_ + readings.size() > tables_.size() * table_rows) {
    tables_.push_back(device.make_table(table_rows));
    row_count_ = (tables_.size() - 1) * table_rows;
  }
  tap.first_row = std::exchange(row_count_, row_count_ + readings.size());
  device.capture(readings, tables_.back() + (tap.first_row % table_rows),
                 scratch_by_stream_[tensor.stream], tensor.stream);
  for (const gpu::Reading* reading : readings) tap.launched.push_back(*reading);
}

bool CapturedGraph::fit(const Tap& tap, gpu::TensorWork& work) noexcept {
  for (const auto& reading : work.readings) {
    const auto launched = std::ranges::find(tap.launched, reading->dims, &gpu::Reading::dims);
    const gpu::U32 extras = reading->row.extras;
    if (launched == tap.launched.end() || (extras & ~launched->row.extras) != 0) return false;
    // The order of the values may differ, since only a fingerprint needs them row by row.
    const gpu::Row wanted = std::exchange(reading->row, launched->row);
    reading->row.extras = extras;
    reading->row.reduced = wanted.reduced;
    reading->row.first_position = wanted.first_position;
  }
  return true;
}

void CapturedGraph::arm(std::span<const std::optional<gpu::TensorWork>> work, void* stream) {
  const gpu::Gpu& device = *gpu::Gpu::find(device_);
  const gpu::CurrentContext current = device.enter();
  std::span<gpu::Row> rows;
  for (std::size_t index = 0; index < taps_.size(); ++index) {
    const Tap& tap = taps_[index];
    const std::optional<gpu::TensorWork>& due = work[index];
    if (!due) continue;
    for (const auto& reading : due->readings) {
      device.address(*reading, rows.empty() ? row_count_ * sizeof(gpu::Row) : 0);
      if (rows.empty()) {
        rows = {reading->rows_after_result(), row_count_};
        std::ranges::fill(rows, gpu::Row{});
      }
      // A launch's blocks find their rows by `first_block`, so those that are not due need it too.
      for (std::size_t row = 0; row < tap.launched.size(); ++row) {
        gpu::Row& armed = rows[tap.first_row + row];
        if (tap.launched[row].dims == reading->dims) armed = reading->row;
        armed.first_block = tap.launched[row].row.first_block;
      }
    }
  }
  // From here on a replay may write to the Parcels, even if this one fails.
  for (const std::optional<gpu::TensorWork>& due : work) {
    if (!due) continue;
    for (const auto& reading : due->readings) reading->parcel->mark_sent();
  }
  for (std::size_t first = 0; first < rows.size(); first += table_rows) {
    device.upload(rows.subspan(first, std::min(table_rows, rows.size() - first)),
                  tables_[first / table_rows], stream);
  }
}

}  // namespace tensortap::detail
