#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <tuple>

#include "analysis/step_reader.h"

namespace tensortap::detail {

/// Steps that came at a steady stride, in a few bytes.
class Schedule {
 public:
  void add(std::int64_t step) noexcept;
  /// False for every step once they have come unevenly.
  [[nodiscard]] bool surely_has(std::int64_t step) const noexcept;
  [[nodiscard]] std::uint64_t count() const noexcept { return count_; }

 private:
  std::int64_t first_ = 0;
  std::int64_t last_ = 0;
  std::uint64_t stride_ = 0;
  std::uint64_t count_ = 0;
  bool even_ = true;
};

/// One name in one mode and attempt.
struct Track {
  Family family = Family::other;
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
  Schedule with_stats{};
  Schedule with_summary{};
  MaskHistory masks{};  ///< for a search to fill in
};

/// Which names one rank has recorded, and when. Its size does not depend on the number of steps.
class RankSurvey {
 public:
  using Key = std::tuple<std::string, std::string, int>;  ///< name, mode, attempt
  using Tracks = std::map<Key, Track, std::less<>>;
  using Visitor = std::function<void(const ScannedRecord&, Track&)>;

  /// Reads no payload. `query` has a rank. Shows `visit` every record but the histograms.
  RankSurvey(History& history, const Query& query, const DamageVisitor& on_damage,
             const Visitor& visit);

  [[nodiscard]] const Tracks& tracks() const noexcept { return tracks_; }
  /// Null for a name that a live run has added since.
  [[nodiscard]] const Track* find(std::string_view name, std::string_view mode, int attempt) const;
  Track* find(const ScannedRecord& record);

 private:
  Tracks tracks_;
};

}  // namespace tensortap::detail
