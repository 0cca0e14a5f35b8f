// Runs that earlier code stored. tests/conformance reads them in Python too.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tensortap/core/file.h"
#include "tensortap/reader.h"

namespace tensortap {
namespace {

using Json = nlohmann::json;

std::string as_hex(std::span<const std::byte> bytes) {
  std::string text;
  for (const std::byte byte : bytes) text += fmt::format("{:02x}", std::to_integer<int>(byte));
  return text;
}

Json describe(const Histogram& histogram) {
  Json bins = Json::array();
  for (std::size_t bin = 0; bin < histogram.counts.size(); ++bin) {
    if (histogram.counts[bin] == 0) continue;
    bins.push_back({histogram.edges[bin], histogram.edges[bin + 1], histogram.counts[bin]});
  }
  return {{"nan", histogram.nan},
          {"posinf", histogram.posinf},
          {"neginf", histogram.neginf},
          {"bins", bins}};
}

/// In the form of expected.json.
Json describe(const Record& record) {
  Json json = {{"name", record.name},
               {"kind", to_string(record.kind)},
               {"dtype", to_string(record.dtype)},
               {"shape", record.shape},
               {"mode", record.mode},
               {"step", record.step},
               {"call", record.call},
               {"rank", record.rank},
               {"attempt", record.attempt}};
  if (record.kind == Kind::tensor) json["bytes"] = as_hex(record.bytes);
  if (record.lossy) json["lossy"] = true;
  if (record.sparse) json["indices"] = record.sparse->indices;
  if (record.mask) json["mask"] = as_hex(record.mask->bytes);
  if (record.histogram) json["histogram"] = describe(*record.histogram);
  if (const auto& stats = record.stats) {
    json["stats"] = {{"count", stats->count},   {"nan", stats->nan},   {"posinf", stats->posinf},
                     {"neginf", stats->neginf}, {"zero", stats->zero}, {"min", stats->min},
                     {"max", stats->max},       {"mean", stats->mean}, {"std", stats->std}};
  }
  return json;
}

/// So that two right ways to compute it agree.
void round_deviation(Json& record) {
  if (record.contains("stats")) record["stats"]["std"] = record["stats"]["std"].get<float>();
}

TEST(StoredRuns, TheReaderGivesWhatWasRecorded) {
  int runs = 0;
  for (const auto& folder : std::filesystem::directory_iterator(TENSORTAP_STORED_RUNS)) {
    ++runs;
    const Json expected = Json::parse(detail::read_file(folder.path() / "expected.json").value());
    const Reader reader(folder.path() / "run");
    const std::string curve_name = expected["series"]["name"];
    const Curve curve = reader.series(curve_name);
    ASSERT_EQ(curve.steps.size(), expected["series"]["steps"].get<std::size_t>());
    for (std::size_t step = 0; step < curve.steps.size(); ++step) {
      ASSERT_EQ(curve.values[step],
                static_cast<double>(step) * expected["series"]["slope"].get<double>());
    }
    EXPECT_EQ(reader.gaps().size(), expected["gaps"].size());
    EXPECT_EQ(reader.alerts().size(), expected["alerts"].size());
    const Record whole =
        reader.load(expected["whole"]["name"].get<std::string>(), 0, {.rank = all_ranks}).value();
    EXPECT_EQ(as_hex(whole.bytes), expected["whole"]["bytes"].get<std::string>());

    std::vector<Json> wanted = expected["records"];
    for (Json& record : wanted) {
      round_deviation(record);
      if (!record.value("lossy", true)) record.erase("lossy");
    }
    Follower follower = reader.follow("*", {}, true);
    while (const auto record = follower.next()) {
      if (record->name == curve_name || record->name.starts_with("__call__/")) continue;
      Json found = describe(*record);
      round_deviation(found);
      const auto same = std::ranges::find_if(wanted, [&](const Json& other) {
        return other["name"] == found["name"] && other["kind"] == found["kind"];
      });
      if (record->summary && same != wanted.end()) {
        for (const auto& statistic : same->at("summary").items()) {
          found["summary"][statistic.key()] = record->summary->statistic(statistic.key());
        }
      }
      EXPECT_EQ(std::erase(wanted, found), 1U) << found;
    }
    EXPECT_EQ(Json(wanted), Json::array());
  }
  EXPECT_GT(runs, 0);
}

}  // namespace
}  // namespace tensortap
