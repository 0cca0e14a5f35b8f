#include "analysis/diagnose/replicas.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <vector>

#include "analysis/wording.h"
#include "ranks/share.h"
#include "tensortap/core/reducer.h"
#include "tensortap/fingerprint.h"
#include "tensortap/sdk/curves.h"
#include "tensortap/sdk/survey.h"

namespace tensortap::detail {
namespace {

using Mismatch = Diagnosis::ReplicaMismatch;

/// Sums may round differently on another processor, but counts and extremes cannot.
bool agree(const Stats& a, const Stats& b) {
  const auto same = [](double x, double y, double slack) {
    return (std::isnan(x) && std::isnan(y)) || std::abs(x - y) <= slack;
  };
  const double slack = 1e-6 * a.rms();
  return a.nan == b.nan && a.posinf == b.posinf && a.neginf == b.neginf && a.zero == b.zero &&
         same(a.min, b.min, 0) && same(a.max, b.max, 0) && same(a.mean, b.mean, slack) &&
         same(a.std, b.std, slack);
}

/// What some ranks hold of a parameter.
struct Version {
  std::optional<std::uint64_t> hash;
  Stats stats;
  std::vector<int> ranks{};

  [[nodiscard]] bool is_same(const Version& other) const {
    return hash && other.hash ? hash == other.hash : agree(stats, other.stats);
  }
};

struct Parameter {
  std::size_t place = 0;
  std::span<const std::int64_t> shape;
  bool replicated = true;
  std::vector<Version> versions{};

  void add(const StepTensor& tensor) {
    replicated = replicated && std::ranges::equal(tensor.shape, shape);
    const SummaryArray* print = tensor.summary(fingerprint_reducer.kind);
    const Version own{print != nullptr ? std::optional(fingerprint_of(*print).hash) : std::nullopt,
                      tensor.stats.value_or(Stats())};
    auto same = std::ranges::find_if(versions, [&](const Version& v) { return v.is_same(own); });
    if (same == versions.end()) same = versions.insert(same, own);
    same->ranks.push_back(tensor.rank);
  }

  [[nodiscard]] std::vector<int> odd_ranks() const {
    const auto common = std::ranges::max_element(
        versions, {}, [](const Version& version) { return version.ranks.size(); });
    std::vector<int> odd;
    for (const Version& version : versions) {
      if (&version != &*common) odd.insert(odd.end(), version.ranks.begin(), version.ranks.end());
    }
    std::ranges::sort(odd);
    return odd;
  }
};

class ReplicaCheck {
 public:
  ReplicaCheck(StepReader& steps, std::span<const int> ranks, Query query, bool loads_tensors)
      : steps_(steps),
        reader_(steps.reader()),
        ranks_(ranks),
        query_(std::move(query)),
        loads_tensors_(loads_tensors) {
    query_.mode = query_.mode.value_or("train");
  }

  /// The steps with parameters, up to the last that every rank with any has reached.
  std::vector<std::int64_t> common_steps() {
    std::vector<std::int64_t> steps;
    for (const int rank : ranks_) {
      query_.rank = rank;
      const auto names = reader_.names("*param/*", query_);
      const auto name = std::ranges::find(names, Family::param, family_of);
      if (name == names.end()) continue;
      std::vector<std::int64_t> own = history_steps(reader_, *name, query_);
      if (!own.empty() && (steps.empty() || own.back() < steps.back())) steps = std::move(own);
    }
    return steps;
  }

  std::optional<Mismatch> at(std::int64_t step) {
    // By name, and by which shard of it the ranks hold.
    std::map<std::tuple<std::string, std::string, std::size_t>, Parameter> parameters;
    for (const int rank : ranks_) {
      query_.rank = rank;
      StepTensors tensors = steps_.read(query_, step);
      for (StepTensor& tensor : tensors) {
        if (tensor.family != Family::param || tensor.call != 0 || tensor.superseded) continue;
        if (tensor.summary(fingerprint_reducer.kind) == nullptr &&
            !(loads_tensors_ ? tensor.measure(reader_, steps_.on_damage()) : tensor.stats)) {
          continue;
        }
        const Share share = parse_share(tensor.name, tensor.attributes);
        const Shard shard = share.shard.value_or(Shard{});
        if (shard.partial || share.outside_mesh) continue;
        parameters
            .try_emplace({std::string(tensor.name), shard.layout, shard.part()},
                         Parameter{parameters.size(), tensor.shape})
            .first->second.add(tensor);
      }
    }
    std::optional<Mismatch> first;
    std::size_t place = parameters.size();
    for (const auto& [key, parameter] : parameters) {
      if (!parameter.replicated || parameter.versions.size() < 2 || parameter.place > place)
        continue;
      place = parameter.place;
      first = Mismatch{std::get<0>(key), step, parameter.odd_ranks(), std::nullopt};
    }
    return first;
  }

 private:
  static Family family_of(const std::string& name) { return role_of(name).family; }

  StepReader& steps_;
  const Reader& reader_;
  std::span<const int> ranks_;
  Query query_;
  bool loads_tensors_;
};

std::optional<Mismatch> first_mismatch(ReplicaCheck check) {
  const std::vector<std::int64_t> steps = check.common_steps();
  if (steps.empty()) return std::nullopt;
  std::size_t apart = steps.size() - 1;
  std::optional<Mismatch> first = check.at(steps[apart]);
  // The last step may be only partly stored.
  if (!first && apart > 0) first = check.at(steps[--apart]);
  if (!first) return std::nullopt;
  for (std::size_t low = 0; low < apart;) {
    const std::size_t middle = low + ((apart - low) / 2);
    if (auto earlier = check.at(steps[middle])) {
      first = std::move(earlier);
      apart = middle;
    } else {
      low = middle + 1;
    }
  }
  if (apart > 0) first->last_equal_step = steps[apart - 1];
  return first;
}

}  // namespace

std::optional<Mismatch> find_replica_mismatch(StepReader& steps, std::span<const int> ranks,
                                              const Query& query) {
  if (ranks.size() < 2) return std::nullopt;
  return first_mismatch({steps, ranks, query, true});
}

std::string describe_replica_mismatch(const Reader& reader) {
  const std::vector<int> ranks = reader.ranks();
  if (ranks.size() < 2) return {};
  StepReader steps(reader, [](const DamageError&) {});
  try {
    const auto mismatch = first_mismatch({steps, ranks, {}, false});
    return mismatch ? mismatch_text(*mismatch) : "";
  } catch (const Error&) {
    return {};  // the rest of a status is still worth showing
  }
}

std::string mismatch_text(const Mismatch& mismatch) {
  return fmt::format(
      "Replicas differ: {} on {} is not the same as on the others at step {}. {}", mismatch.name,
      ranks_text(mismatch.ranks), mismatch.step,
      mismatch.last_equal_step
          ? fmt::format("They agreed at step {}.", *mismatch.last_equal_step)
          : "They never agreed, which is as it should be only if each holds its own part.");
}

}  // namespace tensortap::detail
