#include "conversions.h"

#include <nanobind/stl/optional.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tensortap/core/reducer.h"

namespace nb = nanobind;

namespace tensortap::bindings {
namespace {

nb::dict counts_to_python(const Counts& counts) {
  nb::dict losses;
  for (const auto& [reason, count] : counts.losses) losses[to_python(reason)] = count;
  nb::dict fields;
  fields["attempted"] = counts.attempted;
  fields["stored"] = counts.stored;
  fields["dropped"] = counts.dropped;
  fields["abandoned"] = counts.abandoned;
  fields["pending"] = counts.pending;
  fields["losses"] = losses;
  return fields;
}

nb::dict rank_to_python(const RankStatus& rank) {
  nb::dict fields = counts_to_python(rank);
  fields["rank"] = rank.rank;
  fields["attempt"] = rank.attempt;
  fields["state"] = to_python(to_string(rank.state));
  fields["cause"] = to_python(rank.cause);
  fields["problem"] = to_python(rank.problem);
  fields["host"] = to_python(rank.host);
  fields["trainer_pid"] = rank.trainer_pid;
  fields["writer_pid"] = rank.writer_pid;
  fields["step"] = rank.step;
  fields["ring_fill"] = rank.ring_fill;
  fields["heartbeat_ns"] = rank.heartbeat_ns;
  fields["last_records_unknown"] = rank.last_records_unknown;
  return fields;
}

}  // namespace

nb::str to_python(std::string_view text) {
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

std::string from_python(const nb::str& text) {
  PyObject* encoded = PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape");
  if (encoded == nullptr) throw nb::python_error();
  const auto bytes = nb::steal<nb::bytes>(encoded);
  return {bytes.c_str(), bytes.size()};
}

std::vector<std::string> from_python_list(const std::vector<nb::str>& texts) {
  std::vector<std::string> converted;
  converted.reserve(texts.size());
  for (const nb::str& text : texts) converted.push_back(from_python(text));
  return converted;
}

nb::tuple to_tuple(std::span<const std::int64_t> numbers) {
  nb::list list;
  for (const std::int64_t number : numbers) list.append(number);
  return nb::tuple(list);
}

nb::dict to_python(const Stats& stats) {
  nb::dict fields;
  fields["count"] = stats.count;
  fields["nan"] = stats.nan;
  fields["posinf"] = stats.posinf;
  fields["neginf"] = stats.neginf;
  fields["zero"] = stats.zero;
  fields["min"] = stats.min;
  fields["max"] = stats.max;
  fields["absmax"] = stats.absmax();
  fields["mean"] = stats.mean;
  fields["std"] = stats.std;
  fields["rms"] = stats.rms();
  fields["l2"] = stats.l2();
  return fields;
}

nb::dict to_python(const Histogram& histogram) {
  nb::dict fields;
  fields["edges"] = to_array(histogram.edges);
  fields["counts"] =
      to_array(std::vector<std::int64_t>(histogram.counts.begin(), histogram.counts.end()));
  fields["nan"] = histogram.nan;
  fields["posinf"] = histogram.posinf;
  fields["neginf"] = histogram.neginf;
  return fields;
}

nb::dict to_python(const SummaryArray& summary) {
  nb::dict statistics;
  for (const detail::Statistic& statistic : detail::find_reducer(summary.kind)->statistics) {
    statistics[to_python(statistic.name)] =
        to_array(summary.statistic(statistic.name)).attr("reshape")(to_tuple(summary.shape));
  }
  nb::dict fields;
  fields["kind"] = to_python(to_string(summary.kind));
  fields["dims"] = to_tuple(summary.dims);
  fields["statistics"] = statistics;
  return fields;
}

nb::dict to_python(const Fingerprint& fingerprint) {
  nb::list sketch;
  for (const double sum : fingerprint.sketch) sketch.append(sum);
  nb::dict fields;
  fields["hash"] = fingerprint.hash;
  fields["count"] = fingerprint.count;
  fields["nonfinite"] = fingerprint.nonfinite;
  fields["norm"] = fingerprint.norm;
  fields["sketch"] = nb::tuple(sketch);
  return fields;
}

nb::dict to_python(const Status& status) {
  nb::list ranks;
  for (const RankStatus& rank : status.ranks) ranks.append(rank_to_python(rank));
  nb::dict fields = counts_to_python(status);
  fields["state"] = to_python(to_string(status.state));
  fields["ranks"] = ranks;
  fields["first_crashed"] = status.first_crashed;
  fields["bytes_per_second"] = status.bytes_per_second;
  fields["seconds_until_full"] = status.seconds_until_full;
  return fields;
}

nb::dict to_python(const Trigger& trigger) {
  nb::dict fields;
  fields["source"] = to_python(trigger.source);
  fields["reason"] = to_python(trigger.reason);
  fields["step"] = trigger.step;
  fields["first_step"] = trigger.first_step;
  fields["last_step"] = trigger.last_step;
  fields["note"] = to_python(trigger.note);
  fields["count"] = trigger.count;
  fields["ns_since_epoch"] = trigger.ns_since_epoch;
  fields["rank"] = trigger.rank;
  fields["attempt"] = trigger.attempt;
  return fields;
}

nb::dict to_python(const Gap& gap) {
  nb::dict fields;
  fields["name"] = to_python(gap.name);
  fields["kind"] = to_python(to_string(gap.kind));
  fields["mode"] = to_python(gap.mode);
  fields["first_step"] = gap.first_step;
  fields["last_step"] = gap.last_step;
  fields["count"] = gap.count;
  fields["reason"] = to_python(gap.reason);
  fields["rank"] = gap.rank;
  fields["attempt"] = gap.attempt;
  return fields;
}

nb::dict to_python(Record record) {
  nb::dict fields;
  fields["name"] = to_python(record.name);
  fields["kind"] = to_python(to_string(record.kind));
  fields["step"] = record.step;
  fields["mode"] = to_python(record.mode);
  fields["rank"] = record.rank;
  fields["call"] = record.call;
  fields["attempt"] = record.attempt;
  fields["seq"] = record.seq;
  fields["ns_since_epoch"] = record.ns_since_epoch;
  fields["dtype"] = to_python(to_string(record.dtype));
  fields["shape"] = to_tuple(record.shape);
  fields["lossy"] = record.lossy;
  if (record.stats) fields["stats"] = to_python(*record.stats);
  if (record.histogram) fields["histogram"] = to_python(*record.histogram);
  if (record.summary) fields["summary"] = to_python(*record.summary);
  if (!record.attributes.empty()) fields["_attributes"] = to_python(record.attributes);
  if (record.owner) {
    const std::span bytes(reinterpret_cast<std::uint8_t*>(record.bytes.data()),
                          record.bytes.size());
    fields["_bytes"] = shared_array(bytes, std::move(record.owner));
  }
  if (record.mask) fields["mask"] = to_python(*record.mask);
  if (record.sparse) {
    fields["_sparse"] =
        nb::make_tuple(record.sparse->dimensions, to_array(std::move(record.sparse->indices)));
  }
  return fields;
}

nb::tuple to_python(Curve curve) {
  nb::object values = to_array(std::move(curve.values));
  if (!curve.shape.empty()) {
    curve.shape.insert(curve.shape.begin(), std::ssize(curve.steps));
    values = values.attr("reshape")(to_tuple(curve.shape));
  }
  return nb::make_tuple(to_array(std::move(curve.steps)), values);
}

}  // namespace tensortap::bindings
