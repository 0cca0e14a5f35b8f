#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "tensortap/config.h"
#include "tensortap/settings/settings.h"

namespace tensortap::detail {

/// A Recorder's settings. Later layers win: defaults, listeners given in code, `config`, the file
/// in TENSORTAP_CONFIG, that mode's `modes.<mode>`, calls to `set`, scopes. Bad input throws
/// BadValueError and changes nothing. One thread at a time.
class SettingsStack {
 public:
  using ScopeId = std::uint64_t;

  /// `listeners` were given in code. Custom ones are no settings and are left out, but any
  /// listener, here or in a layer, stops the default one from being added.
  SettingsStack(const Config& config, std::span<const ListenerSpec> listeners);
  SettingsStack(const SettingsStack& other);
  SettingsStack& operator=(const SettingsStack&) = delete;
  ~SettingsStack();

  /// What holds during `mode`'s steps; an empty mode gives what holds outside any step.
  [[nodiscard]] Settings resolve(std::string_view mode) const;
  /// The value of a dotted key or group, as it was given, or its default.
  [[nodiscard]] Value get(std::string_view key, std::string_view mode) const;

  /// These refuse a setting that cannot change mid-run.
  void set(std::string_view key, const Value& value);
  ScopeId push_scope(const Value& overrides);
  void pop_scope(ScopeId scope) noexcept;

  /// All effective settings as one nested mapping, `modes` included.
  [[nodiscard]] Value effective() const;
  /// The same as YAML that loads again as a config.
  [[nodiscard]] std::string to_yaml() const;

 private:
  struct Layers;
  std::unique_ptr<Layers> layers_;
};

/// The inverse of `SettingsStack::effective`, for the writer. Ignores TENSORTAP_CONFIG.
Settings parse_settings(const Value& effective);

/// The value that YAML or JSON `text` stands for. Throws BadValueError if `set` would refuse it.
Value parse_change(std::string_view key, const std::string& text);

}  // namespace tensortap::detail
