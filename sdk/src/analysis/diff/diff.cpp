#include "tensortap/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "analysis/diff/pairing.h"
#include "analysis/diff/renaming.h"
#include "analysis/diff/suspect.h"
#include "analysis/wording.h"
#include "history/history.h"
#include "history/run_view.h"
#include "tensortap/core/call_record.h"
#include "tensortap/core/glob.h"
#include "tensortap/sdk/survey.h"

namespace tensortap {
namespace {

using namespace detail;

constexpr std::size_t most_records_in_memory = 200'000;  // of each run

/// One of the two runs, and how much of it found a partner.
class ComparedRun {
 public:
  ComparedRun(const Reader& reader, std::function<bool(std::string_view)> wanted)
      : wanted_(std::move(wanted)), reader_(reader, {}, wanted_) {}

  /// Begins a rank, and gives a range that holds all its steps.
  StepRange open(const Query& query) {
    history_.emplace(reader_.reader(), query);
    StepRange range = StepRange::none();
    for (const NameSummary& name : summarise(reader_.reader(), "*", query)) {
      if (name.kind == Kind::histogram || is_call_record(name.name) || !wanted_(name.name))
        continue;
      range.include(StepRange{name.first_step, name.last_step});
    }
    return range;
  }

  /// Without what a later attempt has redone. May lower `query.stop`.
  std::map<std::int64_t, StepTensors> read(Query& query) {
    auto read = reader_.read_steps(*history_, query, most_records_in_memory);
    for (auto& [step, tensors] : read) std::erase_if(tensors, std::mem_fn(&StepTensor::superseded));
    return read;
  }

  void count(const StepTensors& tensors) {
    if (tensors.empty()) return;
    ++steps;
    extent.include(tensors.front().step);
    records += tensors.size();
    for (const StepTensor& tensor : tensors) {
      if (tensor.label >= labels_.size()) labels_.resize(tensor.label + 1);
      labels_[tensor.label].first = tensor.name;
    }
  }
  void note_partner(const StepTensor& tensor) { labels_[tensor.label].second = true; }

  /// Each name, and whether it ever had a partner.
  [[nodiscard]] std::map<std::string_view, bool> names() const {
    std::map<std::string_view, bool> result;
    for (const auto& [name, paired] : labels_) {
      if (!name.empty()) result[name] |= paired;
    }
    return result;
  }

  std::uint64_t steps = 0;  ///< summed over the ranks
  std::uint64_t records = 0;
  StepRange extent = StepRange::none();

 private:
  std::function<bool(std::string_view)> wanted_;
  StepReader reader_;
  std::optional<History> history_;
  std::vector<std::pair<std::string_view, bool>> labels_;
};

class Differ {
 public:
  Differ(const Reader& a, const Reader& b, const DiffOptions& options)
      : readers_{&a, &b},
        options_(options),
        a_(a, [this](std::string_view name) { return is_wanted(name); }),
        b_(b, [this](std::string_view name) { return is_wanted(renamed(options_, name)); }),
        pairing_(a, b, options),
        comparer_(a, b, options) {
    out_.rtol = options.rtol;
    out_.atol = options.atol;
  }

  Comparison run() {
    std::set<int> ranks;
    for (const Reader* reader : readers_) {
      for (const int rank : reader->ranks()) ranks.insert(rank);
    }
    const int wanted = options_.query.rank.value_or(all_ranks);
    for (const int rank : ranks) {
      if (wanted == all_ranks || wanted == rank) compare_rank(rank);
    }
    if (out_.errors.empty()) {
      throw BadValueError(fmt::format(
          "{} and {} have nothing to compare: no name at the same rank, mode and step among those "
          "asked for. `tensortap ls` lists what each has, and other names can be paired by a rule "
          "or by their order.",
          readers_[0]->path().string(), readers_[1]->path().string()));
    }
    std::ranges::stable_sort(differences_, {}, &Located::first);
    for (Located& located : differences_) out_.differences.push_back(std::move(located.second));
    add_what_is_missing(a_, "A", "B", out_.only_in_a);
    add_what_is_missing(b_, "B", "A", out_.only_in_b);
    add_notes();
    return std::move(out_);
  }

 private:
  /// The step, which of its modes, and where in that: an order of the ranks without their clocks.
  using Moment = std::tuple<std::int64_t, std::size_t, Stage, std::uint32_t>;
  using Located = std::pair<Moment, Comparison::Difference>;

  [[nodiscard]] bool is_wanted(std::string_view name) const {
    return glob_match_any(options_.patterns, name) && !glob_match_any(options_.exclude, name);
  }

  void compare_rank(int rank) {
    Query query{.mode = options_.query.mode, .rank = rank, .attempt = options_.query.attempt};
    const StepRange asked = steps_of(options_.query);
    const StepRange in_a = a_.open(query).within(asked);
    const StepRange in_b = b_.open(query).within(asked);
    if (in_a.empty() != in_b.empty()) lone_ranks_.push_back(rank);
    StepRange left = StepRange::none();
    for (const StepRange& range : {in_a, in_b}) {
      if (!range.empty()) left.include(range);
    }
    // Steps come in batches that fit in memory, each twice as long as the last until one is full.
    SuspectSearch suspects(options_);
    for (std::uint64_t length = 16; !left.empty();) {
      const std::uint64_t reach = std::min(steps_between(left.first, left.last), length);
      query.start = left.first;
      query.stop =
          stop_after(static_cast<std::int64_t>(static_cast<std::uint64_t>(left.first) + reach));
      const std::uint64_t records = std::max(a_.records, b_.records);
      compare_batch(query, suspects);
      if (!query.stop) break;
      const std::uint64_t covered = steps_between(left.first, *query.stop);
      const bool has_room = std::max(a_.records, b_.records) - records < most_records_in_memory / 3;
      length = has_room ? std::max(covered, 2 * covered) : covered - 1;
      left.first = *query.stop;
    }
  }

  void compare_batch(Query& query, SuspectSearch& suspects) {
    auto steps_a = a_.read(query);
    auto steps_b = b_.read(query);
    for (const auto& [step, tensors] : steps_b) b_.count(tensors);
    for (auto& [step, tensors] : steps_a) {
      if (query.stop && step >= *query.stop) break;
      a_.count(tensors);
      compare_step(tensors, steps_b[step], suspects);
    }
  }

  void compare_step(StepTensors& a, StepTensors& b, SuspectSearch& suspects) {
    if (a.empty() || b.empty()) return;
    ++common_steps_;
    const std::int64_t step = a.front().step;
    const bool judges = differences_.empty() || step <= differences_.front().second.step;
    const Pairing::Partners& partners = pairing_.pair(a, b);
    pairs_.clear();
    for (std::size_t i = 0; i < a.size(); ++i) {
      if (partners[i] == Pairing::none) continue;
      StepTensor& partner = b[partners[i]];
      a_.note_partner(a[i]);
      b_.note_partner(partner);
      auto error = comparer_.compare(a[i], partner, judges);
      if (!error) continue;
      add_error(a[i], *error);
      ComparedPair& pair = pairs_.emplace_back(ComparedPair{&a[i], &partner, std::move(*error)});
      if (!judges || !pair.error.difference) continue;
      if (!differences_.empty() && step < differences_.front().second.step) differences_.clear();
      differences_.emplace_back(moment_of(a, a[i]), difference_at(pair, *pair.error.difference));
    }
    if (out_.suspect && step > out_.suspect->step) return;
    if (auto found = suspects.look(pairs_)) {
      const Moment moment = moment_of(a, *found->pair->a);
      if (out_.suspect && moment >= suspect_moment_) return;
      suspect_moment_ = moment;
      out_.suspect = {difference_at(*found->pair, found->message), module_of(found->pair->a->name)};
    }
  }

  static Moment moment_of(const StepTensors& step, const StepTensor& tensor) {
    return {tensor.step, tensor.mode == step.front().mode ? 0 : 1, tensor.stage, tensor.place};
  }

  static Comparison::Difference difference_at(const ComparedPair& pair,
                                              const std::string& message) {
    const StepTensor& a = *pair.a;
    return {std::string(a.name),
            std::string(a.mode),
            a.step,
            a.call,
            a.rank,
            pair.error.compared,
            message};
  }

  void add_error(const StepTensor& a, const PairError& error) {
    if (a.label >= codes_.size()) codes_.resize(a.label + 1);
    auto& codes = codes_[a.label];
    if (!codes) {
      const auto code_of = [](std::string_view text, auto& known, std::vector<std::string>& texts) {
        const auto [code, is_new] = known.try_emplace(text, texts.size());
        if (is_new) texts.emplace_back(text);
        return code->second;
      };
      codes.emplace(static_cast<std::uint32_t>(code_of(a.name, name_codes_, out_.names)),
                    static_cast<std::uint16_t>(code_of(a.mode, mode_codes_, out_.modes)));
    }
    out_.errors.push_back({a.step, error.relative, error.cosine, error.max_abs, codes->first,
                           a.call, a.rank, codes->second, error.compared, error.estimated});
    ++(error.compared == Kind::tensor
           ? out_.tensors_compared
           : (error.compared == Kind::stats ? out_.stats_compared : out_.fingerprints_compared));
    lossy_ = lossy_ || error.lossy;
  }

  void add_what_is_missing(const ComparedRun& run, std::string_view own, std::string_view other,
                           std::vector<std::string>& lone_names) {
    const auto names = run.names();
    for (const auto& [name, paired] : names) {
      if (!paired) lone_names.emplace_back(name);
    }
    if (2 * common_steps_ < run.steps) {
      out_.missing.push_back(fmt::format("{} has only {} of {}'s {} steps{}.", other, common_steps_,
                                         own, run.steps,
                                         lone_ranks_.empty() ? "" : ", counting each rank's"));
    }
    if (2 * lone_names.size() > names.size()) {
      out_.missing.push_back(fmt::format("{} has only {} of {}'s {} names.", other,
                                         names.size() - lone_names.size(), own, names.size()));
    }
  }

  void add_notes() {
    std::vector<std::string>& notes = out_.notes;
    if (!out_.differences.empty()) {
      const std::string& name = out_.suspect ? out_.suspect->name : out_.differences.front().name;
      if (stage_of(role_of(name).family) == Stage::state) {
        notes.push_back(fmt::format(
            "{} is taken before the step's update, so the difference comes from the update before "
            "this step, or from the initial values.",
            name));
      }
    }
    if (a_.extent.first != b_.extent.first || a_.extent.last != b_.extent.last) {
      notes.push_back(fmt::format("A has {} and B has {}.",
                                  steps_text(a_.extent.first, a_.extent.last),
                                  steps_text(b_.extent.first, b_.extent.last)));
    }
    if (!lone_ranks_.empty())
      notes.push_back(fmt::format("Only one run has {}.", ranks_text(lone_ranks_)));
    if (const std::uint64_t lone = a_.records + b_.records - (2 * out_.errors.size()); lone > 0) {
      notes.push_back(fmt::format("{} had no partner in the other run.", count_of(lone, "record")));
    }
    if (lossy_) notes.emplace_back("Lossy compression has changed some of the tensors.");
  }

  std::array<const Reader*, 2> readers_;
  const DiffOptions& options_;
  ComparedRun a_;
  ComparedRun b_;
  Pairing pairing_;
  PairComparer comparer_;
  Comparison out_;

  std::vector<ComparedPair> pairs_;   // of the step in hand
  std::vector<Located> differences_;  // all of one step
  Moment suspect_moment_;
  std::vector<std::optional<std::pair<std::uint32_t, std::uint16_t>>> codes_;  // by label
  std::map<std::string_view, std::size_t> name_codes_;
  std::map<std::string_view, std::size_t> mode_codes_;
  std::uint64_t common_steps_ = 0;
  std::vector<int> lone_ranks_;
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
  check_rename_rules(options);
  return Differ(a, b, options).run();
}

}  // namespace tensortap
