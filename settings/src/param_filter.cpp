#include "tensortap/settings/param_filter.h"

#include <map>
#include <mutex>

#include "tensortap/config.h"
#include "tensortap/core/file.h"
#include "tensortap/core/glob.h"
#include "tensortap/error.h"

namespace tensortap {
namespace {

using Test = std::function<bool(std::string_view)>;

/// Settings are plain data that is saved and merged, so they hold a token in a predicate's place.
struct Predicates {
  std::mutex mutex;
  std::map<std::string, Test> by_token;
};

Predicates& predicates() {
  static Predicates& instance = *new Predicates;  // a Recorder may be in use until the very end
  return instance;
}

const Test& test_for(const std::string& token) {
  const std::scoped_lock lock(predicates().mutex);
  const auto found = predicates().by_token.find(token);
  if (found == predicates().by_token.end()) {
    throw Error("it was a predicate in another program's code; give patterns in its place");
  }
  return found->second;
}

}  // namespace

Value predicate(Test test) {
  if (!test) throw BadValueError("a param_filter's predicate is empty");
  const std::string token = "p" + detail::random_token();
  const std::scoped_lock lock(predicates().mutex);
  predicates().by_token.emplace(token, std::move(test));
  return {{"predicate", token}};
}

bool detail::ParamFilter::matches(std::string_view name) const {
  const std::string_view bare = name.substr(name.find('/') + 1);
  if (predicate.empty()) return glob_match_any(patterns, name) || glob_match_any(patterns, bare);
  return test_for(predicate)(name.starts_with("param/") || name.starts_with("grad/") ? bare : name);
}

}  // namespace tensortap
