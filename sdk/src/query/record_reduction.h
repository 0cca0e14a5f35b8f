#pragma once

#include "ranks/share.h"
#include "tensortap/core/bin_counts.h"
#include "tensortap/core/reducer.h"
#include "tensortap/record.h"

// Records that are worked out from others.
namespace tensortap::detail {

/// A sparse tensor counts with its zeros, and a masked one without.
Stats stats_of(const Record& tensor);

/// The record of `kind` that a listener would have made of `record`, if that is a tensor. With
/// `share`, of it as a part of the whole.
Record reduce_record(Record record, Kind kind, const Share* share = nullptr);

ShardPlace place_of(const Shard& shard);
/// Whether it is what a NormListener stores.
bool is_norm(const Record& record, const Share& share) noexcept;

// Each gives the record new bytes, and leaves those of its copies alone.
void set_number(Record& norm, double number);
void set_histogram(Record& record, const BinCounts& bins);
void set_summary(Record& record, SummaryArray summary);

/// Fills in `histogram` or `summary` from the record's bytes.
void decode_reduced(Record& record);

}  // namespace tensortap::detail
