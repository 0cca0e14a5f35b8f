#include "analysis/wording.h"

#include <algorithm>
#include <vector>

#include "tensortap/core/tensor_role.h"

namespace tensortap::detail {

std::string steps_text(std::int64_t first, std::int64_t last) {
  if (first == last) return "step " + std::to_string(first);
  return "steps " + std::to_string(first) + " to " + std::to_string(last);
}

std::string some_of(std::span<const std::string> items, std::size_t most) {
  std::string text;
  for (const std::string& item : items.first(std::min(most, items.size()))) {
    text += (text.empty() ? "" : ", ") + item;
  }
  if (items.size() > most) text += " and " + std::to_string(items.size() - most) + " more";
  return text;
}

std::string ranks_text(std::span<const int> ranks) {
  std::vector<std::string> numbers;
  for (const int rank : ranks) numbers.push_back(std::to_string(rank));
  return (ranks.size() == 1 ? "rank " : "ranks ") + some_of(numbers, 8);
}

std::string_view spoken(std::string_view module) {
  return module == root_module ? "the model" : module;
}

}  // namespace tensortap::detail
