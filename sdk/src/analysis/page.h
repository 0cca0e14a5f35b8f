#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensortap/core/text.h"

// What the analyses' texts are laid out with.
namespace tensortap::detail {

using PageLines = std::vector<std::string>;

inline constexpr std::size_t most_listed = 5;

/// Lines that are safe for a terminal, whatever the names in them.
class Page {
 public:
  void line(std::string_view text) { text_ += (text_.empty() ? "" : "\n") + printable(text); }

  void section(std::string_view title, const PageLines& lines) {
    if (lines.empty()) return;
    text_ += '\n';
    line(title);
    for (const std::string& each : lines) line("  " + each);
  }

  std::string finish() { return std::move(text_); }

 private:
  std::string text_;
};

/// The name of each of the first `most` items, and its `detail` in a second column.
template <typename Items, typename Detail>
PageLines name_columns(const Items& items, std::size_t most, const Detail& detail) {
  const std::size_t shown = std::min(items.size(), most);
  std::size_t width = 0;
  for (std::size_t i = 0; i < shown; ++i) {
    width = std::max(width, std::min<std::size_t>(items[i].name.size(), 60));
  }
  PageLines lines;
  for (std::size_t i = 0; i < shown; ++i) {
    lines.push_back(fmt::format("{:{}}  {}", items[i].name, width, detail(items[i])));
  }
  if (shown < items.size()) lines.push_back(fmt::format("and {} more", items.size() - shown));
  return lines;
}

/// "step 7", and whatever else is not the usual.
template <typename Located>
std::string place_text(const Located& where, int attempt = 0) {
  std::string text = fmt::format("step {}", where.step);
  if (where.mode != "train") text += fmt::format(" of {}", where.mode);
  if (where.call != 0) text += fmt::format(", call {}", where.call);
  if (where.rank != 0) text += fmt::format(", rank {}", where.rank);
  if (attempt != 0) text += fmt::format(", attempt {}", attempt);
  return text;
}

}  // namespace tensortap::detail
