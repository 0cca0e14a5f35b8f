#include "history/name_tally.h"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>

#include "tensortap/core/glob.h"

namespace tensortap::detail {
namespace {

class Tallier {
 public:
  Tallier(Series series, const Selection& selection) : series_(series), selection_(selection) {}

  void add_row(const Segment& segment, const Row& row, std::uint64_t number) {
    if (row.has(Row::partial)) return;
    const Kind kind = kind_of(series_, row);
    const auto [place, is_new] =
        places_.try_emplace(name_key(row.name, row.mode, kind), tallies_.size());
    if (is_new) {
      tallies_.push_back({std::string(segment.texts().text(row.name).value_or("")),
                          std::string(segment.texts().text(row.mode).value_or("")), kind});
    }
    count(place->second, 1, {row.step, row.step}, segment.locator().number, number);
  }

  bool add_index(const LedgerEntry& entry, const NameIndex& index) {
    const StepRange& steps = entry.commit.steps;
    if (selection_.call || !selection_.steps.holds(steps.first) ||
        !selection_.steps.holds(steps.last)) {
      return false;
    }
    const auto groups = selection_.name ? index.candidates(*selection_.name) : index.groups();
    // All that can fail comes first, so that a scan in its place counts nothing twice.
    for (const NameGroup& group : groups) {
      if (places_.contains(key(group))) continue;
      auto details = index.details(group);
      if (!details) return false;
      const bool wanted =
          wants(details->name, details->mode) && selection_.wants_kind(series_, group.kind);
      places_[key(group)] = wanted ? tallies_.size() : unwanted;
      if (wanted)
        tallies_.push_back({std::move(details->name), std::move(details->mode), group.kind});
    }
    for (const NameGroup& group : groups) {
      count(places_.at(key(group)), group.records, group.steps, entry.locator.number,
            group.last_row);
    }
    return true;
  }

  void add_fault(const Fault& fault) {
    // A damaged summary does not tell its kind.
    if (!fault.name || !fault.mode || series_ == Series::summaries) return;
    auto tally = std::ranges::find_if(damaged_, [&](const NameTally& other) {
      return other.name == *fault.name && other.mode == *fault.mode;
    });
    if (tally == damaged_.end())
      tally = damaged_.insert(tally, {*fault.name, *fault.mode, kind_of(series_)});
    ++tally->records;
    tally->steps.include(fault.steps);
    tally->last_row = std::numeric_limits<std::uint64_t>::max();
  }

  [[nodiscard]] bool has_mode(std::string_view mode) const {
    return std::ranges::find(tallies_, mode, &NameTally::mode) != tallies_.end();
  }

  std::vector<NameTally> take() {
    tallies_.insert(tallies_.end(), damaged_.begin(), damaged_.end());
    std::erase_if(tallies_, [](const NameTally& tally) { return tally.records == 0; });
    return std::move(tallies_);
  }

 private:
  static constexpr std::size_t unwanted = std::numeric_limits<std::size_t>::max();

  static std::uint64_t key(const NameGroup& group) {
    return name_key(group.name, group.mode, group.kind);
  }

  [[nodiscard]] bool wants(std::string_view name, std::string_view mode) const {
    return (selection_.name ? name == *selection_.name : glob_match(selection_.pattern, name)) &&
           mode == selection_.mode.value_or(mode);
  }

  void count(std::size_t place, std::uint64_t records, StepRange steps, std::uint64_t segment,
             std::uint64_t row) {
    if (place == unwanted) return;
    NameTally& tally = tallies_[place];
    tally.records += records;
    tally.steps.include(steps);
    tally.last_segment = segment;
    tally.last_row = row;
  }

  Series series_;
  const Selection& selection_;
  std::vector<NameTally> tallies_;
  std::vector<NameTally> damaged_;
  std::unordered_map<std::uint64_t, std::size_t> places_;
};

}  // namespace

std::vector<NameTally> tally_names(AttemptView& view, Series series, const Selection& selection,
                                   std::optional<std::string_view> enough_mode) {
  Tallier tallier(series, selection);
  view.scan(series, selection,
            {.row = [&](const SegmentPtr& segment, const Row& row,
                        std::uint64_t number) { tallier.add_row(*segment, row, number); },
             .fault = [&](const Fault& fault) { tallier.add_fault(fault); },
             .index = [&](const LedgerEntry& entry,
                          const NameIndex& index) { return tallier.add_index(entry, index); },
             .skip = [&](const Commit&) { return enough_mode && tallier.has_mode(*enough_mode); }});
  return tallier.take();
}

}  // namespace tensortap::detail
