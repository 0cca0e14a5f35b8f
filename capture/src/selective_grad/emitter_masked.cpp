// The Emitter's part in `selective_grad`.

#include <nlohmann/json.hpp>

#include "reducers/emitter.h"

namespace tensortap::detail {

bool Emitter::needs_weights(const Site& site, const Route& route) {
  return route.selection != nullptr && masks_.needs_weights(site, *route.selection);
}

void Emitter::give_weights(const Site& site, const Route& route, const TensorView& weights) {
  if (route.selection != nullptr) masks_.give_weights(site, *route.selection, weights);
}

std::uint32_t Emitter::send_mask(const Site& site, Site& target, const Mask& mask,
                                 std::span<const std::int64_t> shape, const Moment& moment) {
  const std::vector<std::uint8_t> booleans = mask.as_booleans();
  const TensorView view{.data = booleans.data(), .dtype = DType::boolean, .shape = shape};
  const std::uint32_t call = target.calls.next(moment.mode, moment.step);
  Message message{.label = {.step = moment.step,
                            .mode = moment.mode,
                            .attributes = site.attributes_id,
                            .call = call,
                            .series = Series::values,  // which never expires
                            .dtype = DType::boolean,
                            .encoding = Encoding::zstd},
                  .shape = shape,
                  .parts = {&view, 1}};
  if (sender_.send(target, message, moment.plan->policy) != Outcome::recorded) return 0;

  Journal& journal = sender_.journal();
  const std::string others = journal.interned(site.attributes_id);
  auto attributes = others.empty() ? nlohmann::json::object() : nlohmann::json::parse(others);
  attributes["mask"] = {{"name", target.name},
                        {"mode", journal.interned(moment.mode)},
                        {"step", moment.step},
                        {"call", call}};
  return journal.intern(attributes.dump());
}

std::optional<Outcome> Emitter::send_masked(Site& site, Site& target, const Route& route,
                                            const Source& source, const Moment& moment, Take take) {
  if (source.indices != nullptr) return std::nullopt;
  GradientMasks::Entry* entry = masks_.find(site, *route.selection, source.values);
  if (entry == nullptr) return std::nullopt;
  if (entry->attributes_id == 0) {
    entry->attributes_id = send_mask(site, *route.mask, entry->mask, source.shape, moment);
    if (entry->attributes_id == 0) return std::nullopt;  // no use without its mask
  }
  std::vector<std::byte> chosen;
  entry->mask.gather(source.values, chosen);
  const auto size = static_cast<std::int64_t>(chosen.size());
  const TensorView part{.data = chosen.data(), .dtype = DType::uint8, .shape = {&size, 1}};
  Message message{
      .label = label_for(site, moment, take, Kind::tensor, Series::tensors, source.values.dtype),
      .shape = source.shape,
      .parts = {&part, 1}};
  message.label.attributes = entry->attributes_id;
  message.label.layout = Layout::masked;
  message.label.encoding = route.encoding;
  return sender_.send(target, message, moment.plan->policy);
}

}  // namespace tensortap::detail
