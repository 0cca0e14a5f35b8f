#include "tensortap/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <tuple>

#include "analysis/compare.h"
#include "analysis/step_entries.h"
#include "analysis/wording.h"
#include "tensortap/core/glob.h"
#include "tensortap/core/text.h"

namespace tensortap {
namespace {

using namespace detail;
using NameSet = std::set<std::string>;

constexpr std::size_t most_entries_in_memory = 50'000;  // of each run

/// One run's part of one rank.
class Side {
 public:
  Side(const Reader& reader, const Query& query, const DiffOptions& options, NameSet& names)
      : reader_(reader), history_(reader, query, {}) {
    for (const auto& [key, track] : history_.tracks()) {
      const std::string& name = std::get<0>(key);
      if (!glob_match_any(options.patterns, name) || glob_match_any(options.exclude, name))
        continue;
      names.insert(name);
      chosen_.insert(name);
      first_step = std::min(first_step, track.first_step);
      last_step = std::max(last_step, track.last_step);
    }
  }

  [[nodiscard]] bool is_empty() const noexcept { return chosen_.empty(); }

  /// Without what a later attempt has redone.
  std::map<std::int64_t, StepEntries> read(Query& query) {
    const auto keep = [this](const ScannedRecord& record) {
      if (!chosen_.contains(record.name)) return false;
      const Track* track = history_.find(record);
      return track != nullptr && !track->is_redone(record.step);
    };
    return read_steps(reader_, query, most_entries_in_memory, keep, {});
  }

  std::int64_t first_step = std::numeric_limits<std::int64_t>::max();
  std::int64_t last_step = std::numeric_limits<std::int64_t>::min();

 private:
  const Reader& reader_;
  RankHistory history_;
  std::set<std::string, std::less<>> chosen_;
};

class Differ {
 public:
  Differ(const Reader& a, const Reader& b, const DiffOptions& options)
      : a_(a), b_(b), options_(options) {
    out_.rtol = options.rtol;
    out_.atol = options.atol;
  }

  Comparison run() {
    std::set<int> ranks;
    for (const Reader* reader : {&a_, &b_}) {
      for (const int rank : reader->ranks()) ranks.insert(rank);
    }
    const int wanted = options_.query.rank.value_or(all_ranks);
    for (const int rank : ranks) {
      if (wanted == all_ranks || wanted == rank) compare_rank(rank);
    }
    if (out_.tensors_compared + out_.stats_compared == 0) {
      throw BadValueError(fmt::format(
          "{} and {} have nothing to compare: no name at the same rank, mode and step among those "
          "asked for. `tensortap ls` lists what each has.",
          a_.path().string(), b_.path().string()));
    }
    std::ranges::stable_sort(found_, {}, &Found::moment);
    for (Found& found : found_) out_.differences.push_back(std::move(found.difference));
    std::ranges::set_difference(names_a_, names_b_, std::back_inserter(out_.only_in_a));
    std::ranges::set_difference(names_b_, names_a_, std::back_inserter(out_.only_in_b));
    add_notes();
    return std::move(out_);
  }

 private:
  struct Found {
    Comparison::Difference difference;
    std::tuple<std::size_t, Stage, std::size_t> moment;  ///< which mode of the step, and where
  };

  void compare_rank(int rank) {
    const Query& asked = options_.query;
    Query query{.mode = asked.mode,
                .rank = rank,
                .attempt = asked.attempt,
                .start = asked.start,
                .stop = asked.stop};
    Side a(a_, query, options_, names_a_);
    Side b(b_, query, options_, names_b_);
    if (a.is_empty() != b.is_empty()) lone_ranks_.push_back(rank);
    if (a.is_empty() || b.is_empty()) return;
    if (!uneven_ && (a.first_step != b.first_step || a.last_step != b.last_step)) {
      uneven_ = fmt::format("A has {} and B has {}.", steps_text(a.first_step, a.last_step),
                            steps_text(b.first_step, b.last_step));
    }

    // Steps come in batches that fit in memory, each about twice as long as the last could be.
    std::int64_t first = std::max(a.first_step, b.first_step);
    const std::int64_t last = std::min(a.last_step, b.last_step);
    for (std::uint64_t length = 16; first <= last && first <= first_step_found();) {
      const std::uint64_t left =
          static_cast<std::uint64_t>(last) - static_cast<std::uint64_t>(first);
      query.start = first;
      query.stop = stop_after(
          static_cast<std::int64_t>(static_cast<std::uint64_t>(first) + std::min(left, length)));
      auto steps_a = a.read(query);
      auto steps_b = b.read(query);
      for (auto& [step, entries] : steps_a) {
        if ((query.stop && step >= *query.stop) || step > first_step_found()) break;
        compare_step(entries, steps_b[step]);
        steps_b.erase(step);
      }
      for (const auto& [step, entries] : steps_b) {
        if (step <= first_step_found()) count_unpaired(entries.size());
      }
      if (!query.stop) break;
      const auto covered =
          static_cast<std::uint64_t>(*query.stop) - static_cast<std::uint64_t>(first);
      length = std::max(covered, 2 * covered);
      first = *query.stop;
    }
  }

  [[nodiscard]] std::int64_t first_step_found() const noexcept {
    return found_.empty() ? std::numeric_limits<std::int64_t>::max()
                          : found_.front().difference.step;
  }

  void count_unpaired(std::size_t records) noexcept { unpaired_ += records; }

  void compare_step(StepEntries& entries_a, StepEntries& entries_b) {
    using Identity = std::tuple<std::string_view, std::string_view, std::uint32_t>;
    std::map<Identity, Entry*> partners;
    for (Entry& b : entries_b) partners[{b.name, b.mode, b.call}] = &b;
    std::size_t part = 0;
    const Entry* previous = nullptr;
    for (Entry& a : entries_a) {
      if (previous != nullptr && previous->mode != a.mode) ++part;
      previous = &a;
      const auto partner = partners.extract({a.name, a.mode, a.call});
      if (!partner) {
        count_unpaired(1);
        continue;
      }
      Kind compared = Kind::tensor;
      auto message = compare(a, *partner.mapped(), compared);
      if (!message) continue;
      if (a.step < first_step_found()) found_.clear();
      found_.push_back({{a.name, a.mode, a.step, a.call, a.rank, compared, std::move(*message)},
                        {part, a.stage, a.place}});
    }
    count_unpaired(partners.size());
  }

  std::optional<std::string> compare(Entry& a, Entry& b, Kind& compared) {
    compared = a.whole && b.whole ? Kind::tensor : Kind::stats;
    if (a.shape != b.shape) {
      ++(compared == Kind::tensor ? out_.tensors_compared : out_.stats_compared);
      return fmt::format("its shape is {} against {}", format_shape(a.shape),
                         format_shape(b.shape));
    }
    if (a.number && b.number && is_real_float(a.dtype) && is_real_float(b.dtype)) {
      ++out_.tensors_compared;
      return compare_numbers(*a.number, *b.number, options_);
    }
    if (compared == Kind::tensor) {
      const auto tensor_a = a.load(a_);
      const auto tensor_b = b.load(b_);
      const bool dense = tensor_a && tensor_b && !tensor_a->sparse && !tensor_b->sparse;
      const bool lossy = dense && (tensor_a->lossy || tensor_b->lossy);
      // Statistics were taken before any lossy compression.
      if (dense && !(lossy && a.stats && b.stats)) {
        lossy_ = lossy_ || lossy;
        ++out_.tensors_compared;
        return compare_tensors(*tensor_a, *tensor_b, options_);
      }
    }
    compared = Kind::stats;
    if (!a.measure(a_) || !b.measure(b_)) {
      count_unpaired(1);
      return std::nullopt;
    }
    ++out_.stats_compared;
    return compare_stats(*a.stats, *b.stats, options_);
  }

  static bool is_real_float(DType dtype) noexcept {
    return dtype >= DType::float16 && dtype <= DType::float64;
  }

  void add_notes() {
    std::vector<std::string>& notes = out_.notes;
    if (out_.has_finding()) {
      const Family family = role_of(out_.differences.front().name).family;
      if (family == Family::param || family == Family::optim) {
        notes.emplace_back(
            "It is taken before the step's update, so the difference comes from the update before "
            "this step, or from the initial values.");
      }
    }
    if (uneven_) notes.push_back(*uneven_);
    if (!lone_ranks_.empty())
      notes.push_back(fmt::format("Only one run has {}.", ranks_text(lone_ranks_)));
    if (unpaired_ > 0) {
      notes.push_back(fmt::format("{} in the common steps had no partner in the other run.",
                                  count_of(unpaired_, "record")));
    }
    if (lossy_) notes.emplace_back("Lossy compression has changed some of the tensors.");
  }

  const Reader& a_;
  const Reader& b_;
  const DiffOptions& options_;
  Comparison out_;
  std::vector<Found> found_;  // all of one step
  NameSet names_a_;
  NameSet names_b_;
  std::vector<int> lone_ranks_;
  std::optional<std::string> uneven_;
  std::uint64_t unpaired_ = 0;
  bool lossy_ = false;
};

}  // namespace

Comparison diff(const Reader& a, const Reader& b, const DiffOptions& options) {
  for (const auto& [name, value] :
       {std::pair("rtol", options.rtol), std::pair("atol", options.atol)}) {
    if (!std::isfinite(value) || value < 0) {
      throw BadValueError(
          fmt::format("{} is {}, but must be a finite number from 0 up", name, value));
    }
  }
  return Differ(a, b, options).run();
}

}  // namespace tensortap
