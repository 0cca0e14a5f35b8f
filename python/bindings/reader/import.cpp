// The store's writing side, for `tensortap import` alone: unlike a Recorder, it takes each
// record's call and time from its caller.

#include <fmt/format.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "conversions.h"
#include "tensortap/core/bin_counts.h"
#include "tensortap/core/clock.h"
#include "tensortap/core/reducer.h"
#include "tensortap/core/text.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/storage/attempt_writer.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensortap::bindings {
namespace {

using Bytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

constexpr std::size_t most_held_bytes = std::size_t{32} << 20U;
constexpr std::size_t most_held_records = 4096;

detail::NewAttempt begin_attempt(const std::filesystem::path& run, int rank,
                                 std::string_view meta) {
  detail::check_meta(meta);
  const auto earlier = detail::list_attempts(run, rank);
  if (!earlier.empty() && detail::read_status(run, earlier.back()).state == RunState::running) {
    throw Error(fmt::format(
        "rank {} of {} is being recorded. Wait until it ends, or import into another folder.", rank,
        run.string()));
  }
  return detail::create_attempt(run, rank, detail::describe_this_process(), meta);
}

/// Throws BadValueError for a record that no Recorder would have taken.
void check(const detail::Piece& piece) {
  for (const std::string_view text : {piece.name.text, piece.mode.text}) {
    if (text.empty() || text.size() > detail::max_name_bytes || !detail::is_utf8(text)) {
      throw BadValueError(fmt::format("a name or mode must be UTF-8 text of 1 to {} bytes",
                                      detail::max_name_bytes));
    }
  }
  if (piece.name.text == "__metadata__") throw BadValueError("the name __metadata__ is reserved");
  const bool negative = std::ranges::any_of(piece.shape, [](auto extent) { return extent < 0; });
  const TensorView tensor{.dtype = piece.dtype, .shape = piece.shape};
  const std::uint64_t size = piece.kind == Kind::stats ? sizeof(Stats) : tensor.byte_count();
  const bool has_size = piece.kind <= Kind::stats && piece.layout == detail::Layout::dense;
  if (negative || piece.shape.size() > detail::max_dimensions ||
      (has_size && piece.bytes.size() != size)) {
    throw BadValueError("its shape does not fit its values");
  }
  try {
    if (piece.kind == Kind::histogram) detail::BinCounts().add_encoded(piece.bytes);
    if (is_summary(piece.kind)) detail::decode_summary(piece.kind, piece.bytes);
  } catch (const DamageError& error) {
    throw BadValueError(error.what());
  }
}

/// One new attempt of one rank. Unless `finish` is called, it reads as crashed.
class ImportedAttempt {
 public:
  ImportedAttempt(const std::filesystem::path& run, int rank, const std::string& meta)
      : attempt_(begin_attempt(run, rank, meta)), writer_(attempt_.folder, {}) {}

  void append(const nb::str& name, const nb::str& mode, const std::string& kind_name,
              const nb::str& attributes, const std::string& dtype,
              const std::vector<std::int64_t>& shape, std::int64_t step, std::uint32_t call,
              std::int64_t ns_since_epoch, const Bytes& bytes, const std::string& layout,
              bool never_expires) {
    const auto type = detail::parse_dtype(dtype);
    if (!type) throw BadValueError(fmt::format("a run cannot hold the dtype {}", dtype));
    const auto kind = detail::parse_kind(kind_name);
    if (!kind)
      throw BadValueError(
          fmt::format("only a later tensortap has the kind {}", detail::printable(kind_name)));
    const bool one_element = layout != "sparse" && TensorView{.shape = shape}.element_count() == 1;
    const auto tensor_series =
        one_element || never_expires ? detail::Series::values : detail::Series::tensors;
    const detail::Piece piece{
        .name = intern(from_python(name)),
        .mode = intern(from_python(mode)),
        .attributes = intern(from_python(attributes)),
        .kind = *kind,
        .series = *kind == Kind::tensor ? tensor_series : detail::series_of_reduced(*kind),
        .dtype = *type,
        .shape = shape,
        .layout = layout == "masked"   ? detail::Layout::masked
                  : layout == "sparse" ? detail::Layout::sparse_coo
                                       : detail::Layout::dense,
        .step = step,
        .call = call,
        .seq = appended_,
        .ns_since_epoch = ns_since_epoch,
        .total_size = bytes.size(),
        .bytes = std::as_bytes(std::span(bytes.data(), bytes.size()))};
    check(piece);
    held_.push_back(bytes);
    held_bytes_ += bytes.size();
    writer_.append(++appended_, piece);
    status_.step = step;
    if (held_bytes_ >= most_held_bytes || held_.size() >= most_held_records) {
      without_gil([this] { writer_.commit(); });
      publish();
    }
  }

  void finish() {
    without_gil([this] { writer_.seal(); });
    status_.state = RunState::finished;
    publish();
    attempt_.lock.close();
  }

  /// Keeps what has been committed, and writes no more of it, since the store may have failed.
  void abandon() {
    status_.state = RunState::crashed;
    status_.cause = "an import stopped early; running it again adds the rest";
    publish();
    attempt_.lock.close();
  }

 private:
  detail::Text intern(std::string text) {
    if (text.empty()) return {};
    if (texts_.size() >= detail::max_names && !texts_.contains(text)) {
      throw BadValueError(fmt::format("one import takes at most {} names", detail::max_names));
    }
    const auto next_id = static_cast<std::uint32_t>(texts_.size() + 1);
    const auto& [kept, id] = *texts_.try_emplace(std::move(text), next_id).first;
    return {.id = id, .text = kept};
  }

  /// Follows a commit, or the last use of the store.
  void publish() {
    held_.clear();
    held_bytes_ = 0;
    status_.attempted = status_.stored = writer_.stored();
    status_.heartbeat_ns = detail::now_ns_since_epoch();
    detail::write_status(attempt_.folder, status_);
  }

  detail::NewAttempt attempt_;
  std::unordered_map<std::string, std::uint32_t> texts_;
  std::vector<Bytes> held_;  // the store reads them until the next commit
  std::size_t held_bytes_ = 0;
  detail::AttemptWriter writer_;
  std::uint64_t appended_ = 0;
  RankStatus status_;
};

}  // namespace

void bind_import(nb::module_& module) {
  module.def("create_run", &detail::create_run);
  nb::class_<ImportedAttempt>(module, "ImportedAttempt")
      .def(nb::init<const std::filesystem::path&, int, const std::string&>())
      .def("append", &ImportedAttempt::append, "name"_a, "mode"_a, "kind"_a, "attributes"_a,
           "dtype"_a, "shape"_a, "step"_a, "call"_a, "ns_since_epoch"_a, "data"_a, "layout"_a,
           "never_expires"_a)
      .def("finish", &ImportedAttempt::finish)
      .def("abandon", &ImportedAttempt::abandon);
}

}  // namespace tensortap::bindings
