#include "history/calls.h"

#include <utility>

#include "query/record_reduction.h"
#include "tensortap/core/bin_counts.h"
#include "tensortap/core/reducer.h"

namespace tensortap::detail {

void merge_records(Record& into, const Record& next) {
  if (into.stats && next.stats) {
    into.stats->merge(*next.stats);
  } else if (into.summary && next.summary) {
    SummaryArray merged = *std::move(into.summary);
    merge_call(merged, *next.summary);
    set_summary(into, std::move(merged));
  } else if (into.histogram && next.histogram) {
    BinCounts bins;
    bins.add_encoded(into.bytes);
    bins.add_encoded(next.bytes);
    set_histogram(into, bins);
  }
}

}  // namespace tensortap::detail
