#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

namespace tensortap::testing {

/// Random strides: permuted, sliced, flipped, expanded and overlapping.
struct RandomView {
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
  std::int64_t origin = 0;           ///< where element 0 is
  std::int64_t storage = 1;          ///< elements from the lowest that is used to the highest
  std::vector<std::int64_t> places;  ///< of each element, in row-major order

  RandomView(std::mt19937& random, unsigned most_elements) {
    const std::size_t rank = random() % 5;
    for (unsigned room = most_elements; shape.size() < rank;
         room /= static_cast<unsigned>(shape.back())) {
      const unsigned most = random() % 3 == 0 ? room : std::min(room, 6U);
      shape.push_back(static_cast<std::int64_t>(1 + random() % most));
    }
    std::shuffle(shape.begin(), shape.end(), random);
    std::vector<std::size_t> order(rank);
    std::iota(order.rbegin(), order.rend(), 0);
    if (random() % 2 == 0) std::shuffle(order.begin(), order.end(), random);
    strides.resize(rank);
    std::int64_t dense = 1;
    for (const std::size_t axis : order) {
      const auto twist = random() % 12;
      if (twist == 0) dense *= 2;
      strides[axis] = twist == 1 ? -dense : dense;
      if (twist == 2) strides[axis] = 0;
      if (twist == 3) dense += 3;
      if (twist != 2 && twist != 4) dense *= shape[axis];
      const std::int64_t reach = (shape[axis] - 1) * strides[axis];
      origin += std::max<std::int64_t>(-reach, 0);
      storage += std::abs(reach);
    }
    places = {origin};
    for (std::size_t axis = 0; axis < rank; ++axis) {
      std::vector<std::int64_t> longer;
      for (const std::int64_t place : places) {
        for (std::int64_t i = 0; i < shape[axis]; ++i) longer.push_back(place + i * strides[axis]);
      }
      places.swap(longer);
    }
  }
};

}  // namespace tensortap::testing
