#include "ranks/share.h"

#include <fmt/format.h>

#include <limits>
#include <nlohmann/json.hpp>
#include <ranges>
#include <stdexcept>

#include "tensortap/core/text.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

constexpr std::size_t largest_mesh = std::size_t{1} << 24U;

void expect(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(otherwise);
}

void read_mesh(const nlohmann::json& json, Shard& shard) {
  const auto sizes = json.at("mesh").get<std::vector<std::size_t>>();
  const auto coordinate = json.at("coordinate").get<std::vector<std::size_t>>();
  const auto placements = json.at("placements").get<std::vector<std::string>>();
  expect(coordinate.size() == sizes.size() && placements.size() == sizes.size(),
         "mesh, coordinate and placements differ in length");
  std::size_t places = 1;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    expect(coordinate[i] < sizes[i] && sizes[i] <= largest_mesh / places,
           "the mesh is too large, or does not hold the coordinate");
    places *= sizes[i];
    const bool splits = sizes[i] > 1 && placements[i] != "replicate";
    shard.mesh.push_back({.size = sizes[i], .coordinate = coordinate[i], .splits = splits});
    if (!splits) continue;
    shard.layout += fmt::format("{} {};", sizes[i], placements[i]);
    shard.partial = shard.partial || placements[i].starts_with("partial");
  }
  json.at("ranks").get_to(shard.ranks);
  std::size_t listed = 0;
  for (const auto& [first, count, stride] : shard.ranks) {
    const std::int64_t last = first + ((std::int64_t{count} - 1) * stride);
    expect(first >= 0 && count > 0 && last >= 0 && last <= std::numeric_limits<int>::max(),
           "a rank is out of range");
    listed += static_cast<std::size_t>(count);
  }
  expect(listed == places, "the ranks do not fill the mesh");
}

std::vector<Shard::Stretches> read_slices(const nlohmann::json& json,
                                          const std::vector<std::int64_t>& shape) {
  auto slices = json.get<std::vector<Shard::Stretches>>();
  expect(slices.size() == shape.size(), "slices and shape differ in length");
  for (std::size_t i = 0; i < slices.size(); ++i) {
    std::int64_t reached = 0;
    for (const auto& [start, stop] : slices[i]) {
      expect(reached <= start && start <= stop && stop <= shape[i],
             "a slice is out of order, or outside the shape");
      reached = stop;
    }
  }
  return slices;
}

Shard read_shard(const nlohmann::json& json) {
  Shard shard;
  read_mesh(json, shard);
  json.at("shape").get_to(shard.shape);
  std::int64_t most_bytes = 16;
  for (const std::int64_t extent : shard.shape) {
    expect(extent >= 0 && !__builtin_mul_overflow(most_bytes, extent, &most_bytes),
           "the shape is out of range");
  }
  if (json.contains("slices")) shard.slices = read_slices(json["slices"], shard.shape);
  if (json.contains("flat")) {
    const auto [start, stop] = json["flat"].at("range").get<std::array<std::int64_t, 2>>();
    expect(0 <= start && start <= stop, "the flat range is out of order");
    shard.flat = {
        .block = read_slices(json["flat"].at("slices"), shard.shape), .start = start, .stop = stop};
  }
  return shard;
}

}  // namespace

std::size_t Shard::parts() const noexcept {
  std::size_t count = 1;
  for (const Axis& axis : mesh) count *= axis.splits ? axis.size : 1;
  return count;
}

std::size_t Shard::part() const noexcept {
  std::size_t number = 0;
  for (const Axis& axis : mesh) {
    if (axis.splits) number = (number * axis.size) + axis.coordinate;
  }
  return number;
}

int Shard::holder_of(std::size_t part) const noexcept {
  std::size_t place = 0;
  std::size_t step = 1;
  for (const Axis& axis : std::views::reverse(mesh)) {
    place += step * (axis.splits ? part % axis.size : axis.coordinate);
    step *= axis.size;
    if (axis.splits) part /= axis.size;
  }
  for (const auto& [first, count, stride] : ranks) {
    if (std::cmp_less(place, count)) return first + (static_cast<int>(place) * stride);
    place -= static_cast<std::size_t>(count);
  }
  return 0;
}

Share parse_share(std::string_view name, std::string_view attributes) {
  Share share;
  if (attributes.empty()) return share;
  const auto damaged = [&](const std::exception& error) {
    return DamageError(fmt::format("the attributes of {} make no sense: {}. Name one rank.",
                                   printable(name), printable(error.what())));
  };
  try {
    const auto json = nlohmann::json::parse(attributes);
    share.norm = json.value("norm", "");
    if (json.contains("peers")) {
      share.peers = json["peers"].get<int>();
      expect(share.peers >= 0, "a rank is out of range");
    }
    share.outside_mesh = json.contains("shard") && json["shard"].is_null();
    if (json.contains("shard") && !share.outside_mesh) share.shard = read_shard(json["shard"]);
  } catch (const nlohmann::json::exception& error) {
    throw damaged(error);
  } catch (const std::invalid_argument& error) {
    throw damaged(error);
  }
  return share;
}

}  // namespace tensortap::detail
