#pragma once

#include <span>
#include <vector>

#include "place.h"
#include "tensortap/config.h"
#include "tensortap/settings/settings.h"

// The settings that are one mapping or a list of them. `to_value` gives a list that reads back
// the same, without the fields that have their default.
namespace tensortap::detail {

std::vector<ListenerSpec> read_listeners(const Value& value, const Place& place);
Value to_value(std::span<const ListenerSpec> listeners);

std::vector<CompressionRule> read_compression(const Value& value, const Place& place);
Value to_value(std::span<const CompressionRule> rules);

std::vector<SelectiveGradRule> read_selective_grad(const Value& value, const Place& place);
Value to_value(std::span<const SelectiveGradRule> rules);

std::vector<AlertRule> read_alert_rules(const Value& value, const Place& place);
Value to_value(std::span<const AlertRule> rules);

}  // namespace tensortap::detail
