#include "reducers/accumulator.h"
#include "tensortap/core/bin_counts.h"

namespace tensortap::detail {
namespace {

class HistogramAccumulator final : public Accumulator {
 public:
  void begin(const Pass& /*pass*/, const ReduceJob& /*job*/) override { bins_.clear(); }
  void add(Block& block) override { bins_.add(block.values, block.weight); }
  void merge(Accumulator& later) override {
    bins_.add(static_cast<HistogramAccumulator&>(later).bins_);
  }
  void finish(std::vector<std::byte>& payload) override { bins_.encode(payload); }

 private:
  BinCounts bins_;
};

}  // namespace

constinit const Reducer histogram_reducer{
    .kind = Kind::histogram,
    .name = "histogram",
    .make_accumulator = make_accumulator_of<HistogramAccumulator>};

}  // namespace tensortap::detail
