#include "tensortap/core/basic_index.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <limits>

#include "tensortap/core/payload.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

/// The pieces between separators, without the spaces around them.
std::vector<std::string_view> index_fields(std::string_view text, char separator) {
  std::vector<std::string_view> fields;
  for (std::size_t begin = 0; begin <= text.size();) {
    const std::size_t end = std::min(text.find(separator, begin), text.size());
    std::string_view field = text.substr(begin, end - begin);
    field.remove_prefix(std::min(field.find_first_not_of(' '), field.size()));
    fields.push_back(field.substr(0, field.find_last_not_of(' ') + 1));
    begin = end + 1;
  }
  return fields;
}

std::optional<std::int64_t> index_number(std::string_view text) {
  if (text.empty()) return std::nullopt;
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw BadValueError(fmt::format("'{}' is no whole number", printable(text)));
  }
  return std::max(number, -std::numeric_limits<std::int64_t>::max());  // so that it can be negated
}

std::vector<std::int64_t> strides_of(const TensorView& tensor) {
  if (!tensor.strides.empty()) return {tensor.strides.begin(), tensor.strides.end()};
  std::vector<std::int64_t> strides(tensor.shape.size(), 1);
  for (std::size_t dim = strides.size(); dim-- > 1;) {
    strides[dim - 1] = strides[dim] * tensor.shape[dim];
  }
  return strides;
}

}  // namespace

BasicIndex::Item BasicIndex::parse_item(std::string_view text) {
  if (text == "...") return {Item::Form::ellipsis};
  if (text == "None") return {Item::Form::new_axis};
  auto fields = index_fields(text, ':');
  if (text.empty() || fields.size() > 3) {
    throw BadValueError(fmt::format("'{}' is no number, range, ... or None", printable(text)));
  }
  if (fields.size() == 1) return {Item::Form::number, index_number(text)};
  fields.resize(3);
  const std::int64_t step = index_number(fields[2]).value_or(1);
  if (step == 0) throw BadValueError("a range has a step of 0");
  return {Item::Form::range, index_number(fields[0]), index_number(fields[1]), step};
}

BasicIndex::BasicIndex(std::string_view text) {
  if (text.empty()) return;
  for (const std::string_view item : index_fields(text, ',')) items_.push_back(parse_item(item));
  if (std::ranges::count(items_, Item::Form::ellipsis, &Item::form) > 1) {
    throw BadValueError("there is more than one ...");
  }
}

IndexedView BasicIndex::apply(const TensorView& tensor) const {
  const auto named = static_cast<std::size_t>(std::ranges::count_if(items_, [](const Item& item) {
    return item.form == Item::Form::number || item.form == Item::Form::range;
  }));
  if (named > tensor.shape.size()) {
    throw BadValueError(
        fmt::format("it has the shape {}, and `index` needs {} dimensions", tensor.shape, named));
  }
  const std::vector<std::int64_t> strides = strides_of(tensor);
  IndexedView part{.data = tensor.data, .dtype = tensor.dtype};
  const auto add = [&](std::int64_t extent, std::int64_t stride, std::int64_t source) {
    part.shape.push_back(extent);
    part.strides.push_back(stride);
    part.sources.push_back(source);
  };
  std::size_t dim = 0;
  const auto keep_until = [&](std::size_t end) {
    for (; dim < end; ++dim) add(tensor.shape[dim], strides[dim], static_cast<std::int64_t>(dim));
  };
  std::int64_t offset = 0;
  for (const Item& item : items_) {
    if (item.form == Item::Form::new_axis) {
      add(1, 0, -1);
    } else if (item.form == Item::Form::ellipsis) {
      keep_until(dim + tensor.shape.size() - named);
    } else if (const std::int64_t extent = tensor.shape[dim]; item.form == Item::Form::number) {
      const std::int64_t at = item.start.value_or(0);
      if (at < -extent || at >= extent) {
        throw BadValueError(fmt::format("it has the shape {}, and so no index {} in dimension {}",
                                        tensor.shape, at, dim));
      }
      offset += (at < 0 ? at + extent : at) * strides[dim++];
    } else {
      const bool up = item.step > 0;
      const std::int64_t lowest = up ? 0 : -1;
      const std::int64_t highest = lowest + extent;
      const auto bound = [&](std::optional<std::int64_t> given, std::int64_t otherwise) {
        return given ? std::clamp(*given < 0 ? *given + extent : *given, lowest, highest)
                     : otherwise;
      };
      const std::int64_t start = bound(item.start, up ? lowest : highest);
      const std::int64_t stop = bound(item.stop, up ? highest : lowest);
      const std::int64_t span = up ? stop - start : start - stop;
      const std::int64_t length = span > 0 ? ((span - 1) / (up ? item.step : -item.step)) + 1 : 0;
      offset += start * strides[dim];
      add(length, length > 1 ? item.step * strides[dim] : 0, static_cast<std::int64_t>(dim));
      ++dim;
    }
  }
  keep_until(tensor.shape.size());
  if (part.shape.size() > max_dimensions)
    throw BadValueError("`index` gives it too many dimensions");
  if (part.view().element_count() == 0) return part;
  part.offset = offset;
  if (tensor.data != nullptr) {
    part.data = static_cast<const std::byte*>(tensor.data) +
                (offset * static_cast<std::int64_t>(element_size(tensor.dtype)));
  }
  return part;
}

}  // namespace tensortap::detail
