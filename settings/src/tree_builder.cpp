#include "tree_builder.h"

#include <fmt/format.h>

#include <utility>

#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

// Weight is roughly bytes of memory, with aliases expanded.
constexpr std::size_t value_weight = 64;
constexpr std::size_t max_weight = std::size_t{4} << 20U;
constexpr std::size_t max_keys = 1000;  // finding one takes a scan

/// YAML's `<<: *defaults`. A mapping's own keys win.
void merge_defaults(Value& mapping) {
  const Value given = mapping["<<"];
  const Value sources = given.is_array() ? given : Value::array({given});
  for (const Value& source : sources) {
    if (!source.is_object()) return;  // left for the reader, to which `<<` is an unknown key
  }
  mapping.erase("<<");
  for (const Value& source : sources) {
    for (auto entry = source.begin(); entry != source.end(); ++entry) {
      if (!mapping.contains(entry.key())) mapping[entry.key()] = entry.value();
    }
  }
}

}  // namespace

void TreeBuilder::scalar(Value value, int line, std::size_t anchor) {
  charge(value, open_.size(), line);
  attach(std::move(value), line, anchor);
}

void TreeBuilder::alias(std::size_t anchor, int line) {
  const auto found = anchors_.find(anchor);
  if (found == anchors_.end()) fail(line, "an alias refers to a value that contains it.");
  charge(found->second, open_.size(), line);
  attach(found->second, line, 0);
}

void TreeBuilder::open(Value empty, int line, std::size_t anchor) {
  charge(empty, open_.size(), line);
  open_.push_back({std::move(empty), line, anchor});
}

void TreeBuilder::close() {
  Open closed = std::move(open_.back());
  open_.pop_back();
  if (closed.merges) merge_defaults(closed.value);
  attach(std::move(closed.value), closed.line, closed.anchor);
}

void TreeBuilder::note_merge() {
  if (!open_.empty() && open_.back().key == "<<") open_.back().merges = true;
}

void TreeBuilder::fail(int line, std::string_view complaint) const {
  throw BadValueError(fmt::format("{}:{}: {}", lines_->file, line, complaint));
}

void TreeBuilder::fail_too_deep(int line) const {
  fail(line, fmt::format("values are nested more than {} deep, which no setting is.", max_depth));
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than max_depth
void TreeBuilder::charge(const Value& value, std::size_t depth, int line) {
  if (depth > max_depth) fail_too_deep(line);
  weight_ += value_weight + (value.is_string() ? value.get_ref<const std::string&>().size() : 0);
  if (weight_ > max_weight)
    fail(line, "the file holds too many values, counting each use of an alias.");
  if (!value.is_structured()) return;
  for (auto entry = value.begin(); entry != value.end(); ++entry) {
    if (value.is_object()) weight_ += entry.key().size();
    charge(entry.value(), depth + 1, line);
  }
}

void TreeBuilder::note_line(int line) {
  ValuePath path;
  for (const Open& level : open_) {
    path.push_back(level.key ? *level.key : std::to_string(level.value.size()));
    weight_ += path.back().size();
  }
  lines_->lines.emplace(std::move(path), line);
}

void TreeBuilder::attach(Value value, int line, std::size_t anchor) {
  if (anchor != 0) anchors_[anchor] = value;
  if (open_.empty()) {
    if (value.is_null()) return;
    if (!root_.is_null()) fail(line, "a second document begins. Give each its own file.");
    root_ = std::move(value);
    return;
  }
  Open& parent = open_.back();
  if (parent.value.is_array()) {
    note_line(line);
    parent.value.push_back(std::move(value));
  } else if (parent.key) {
    parent.value[*parent.key] = std::move(value);
    parent.key.reset();
  } else {
    if (value.is_structured()) fail(line, "a key must be text.");
    std::string key = value.is_string() ? value.get<std::string>() : value.dump();
    if (parent.value.contains(key))
      fail(line, fmt::format("{} is given twice. Keep one, with all that it holds.", excerpt(key)));
    if (parent.value.size() >= max_keys)
      fail(line, fmt::format("a mapping has more than {} keys.", max_keys));
    parent.key = std::move(key);
    note_line(line);
  }
}

}  // namespace tensortap::detail
