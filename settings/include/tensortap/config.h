#pragma once

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace tensortap {

/// A setting's value: a number, text, a list or a mapping that keeps its order.
using Value = nlohmann::ordered_json;

/// A `param_filter` that is code. `test` gets the parameter's name for `param/*` and `grad/*`, and
/// any other name whole. It is kept until the program ends, and any thread that records may call
/// it.
Value predicate(std::function<bool(std::string_view name)> test);

/// Layers of settings, each a mapping or a YAML or JSON file. Later layers win.
///
///     Config{{"ring.size", "256MiB"}, {"ring.on_full", "drop"}}
///     Config().add_file("base.yaml").add({{"writer.fsync", true}})
class Config {
 public:
  using Layer = std::variant<Value, std::filesystem::path>;

  Config() = default;
  Config(std::initializer_list<std::pair<std::string, Value>> settings) {
    Value mapping = Value::object();
    for (const auto& [key, value] : settings) mapping[key] = value;
    add(std::move(mapping));
  }

  /// Adds a mapping with dotted or nested keys.
  Config& add(Value mapping) {
    layers_.emplace_back(std::in_place_type<Value>, std::move(mapping));
    return *this;
  }

  /// Adds a file, which is read when a Recorder opens.
  Config& add_file(std::filesystem::path file) {
    layers_.emplace_back(std::in_place_type<std::filesystem::path>, std::move(file));
    return *this;
  }

  [[nodiscard]] const std::vector<Layer>& layers() const noexcept { return layers_; }

 private:
  std::vector<Layer> layers_;
};

}  // namespace tensortap
