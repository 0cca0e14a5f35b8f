#include "gpu/device_queue.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "gpu/cuda/gpu.h"

namespace tensortap::detail {

DeviceQueue::DeviceQueue(Sender& sender, ring::Memory& memory, Warnings& warnings)
    : sender_(sender), warnings_(warnings), pin_(memory, warnings) {
  sender.back_pressure().set_relief([this] {
    poll();
    // Somebody is waiting, so it is worth asking whether anything more can come.
    if (busy()) {
      attempt([&] {
        if (const auto error = gpu::Gpu::check_all()) warn_of_failure(*error);
      });
    }
    poll();
    return busy();
  });
}

void DeviceQueue::warn_of_failure(std::string_view cause) noexcept {
  warnings_.once("device failed", [&] {
    return fmt::format("Capture on the GPU failed, so some records are dropped and counted: {}",
                       cause.substr(0, cause.find('\n')));
  });
}

template <typename Start>
Outcome DeviceQueue::send_rooms(Site& site, Message& message, std::uint64_t size, FullPolicy policy,
                                const Start& start) noexcept {
  std::shared_ptr<bool> spoiled;
  const auto keep = [&](Room& room) {
    bool kept = false;
    attempt([&] {
      if (!room.last && !spoiled) spoiled = std::make_shared<bool>(false);
      const std::scoped_lock lock(mutex_);
      if (closed_) return;
      // Before the launch, since room that a device may write to must not be given up.
      Waiting& waiting =
          waiting_.emplace_back(Waiting{&site, message.label, std::move(room), {}, 0, spoiled});
      try {
        std::tie(waiting.result, waiting.offset) = start(waiting.room);
      } catch (...) {
        waiting_.pop_back();
        throw;
      }
      busy_ = kept = true;
    });
    return kept;
  };
  return sender_.send_later(site, message, size, policy, std::cref(keep));
}

Outcome DeviceQueue::send(Site& site, Message& message, const Late& result,
                          FullPolicy policy) noexcept {
  return send_rooms(site, message, result->most_bytes(), policy,
                    [&](const Room& room) { return std::pair(result, room.offset); });
}

Outcome DeviceQueue::send_copy(Site& site, Message& message, const DeviceTensor& tensor,
                               FullPolicy policy) noexcept {
  gpu::Gpu& device = *gpu::Gpu::find(tensor.device);
  // A number is no reason to pin the ring.
  const bool direct = tensor.view.element_count() > 1 && pin_.holds(device);
  return send_rooms(site, message, tensor.view.byte_count(), policy, [&](const Room& room) {
    const std::size_t size = room.data.size();
    std::byte* pinned = direct ? room.data.data() : nullptr;
    const auto parcel = device.copy(tensor.view, room.offset, size, pinned, tensor.stream);
    if (const auto payer = Budget::payer()) metered_.push_back({parcel, *payer});
    return std::pair(late_copy(parcel, {direct ? pinned : parcel->data(), size}), 0U);
  });
}

void DeviceQueue::meter(const std::shared_ptr<gpu::Parcel>& parcel) {
  const std::optional<Budget::Payer> payer = Budget::payer();
  if (!payer) return;
  const std::scoped_lock lock(mutex_);
  metered_.push_back({parcel, *payer});
}

void DeviceQueue::charge(const Metered& metered) {
  // The rows of one launch run side by side, and their time counts once.
  const gpu::Receipt& receipt = *metered.parcel->receipt();
  std::uint64_t& until = charged_until_[&metered.parcel->gpu()];
  const std::uint64_t began = std::max<std::uint64_t>(receipt.began, until);
  if (receipt.began == 0 || receipt.ended <= began) return;
  until = receipt.ended;
  metered.payer.charge(std::chrono::nanoseconds(until - began));
}

bool DeviceQueue::collect(bool closing) noexcept {
  const std::scoped_lock lock(mutex_);
  bool gave_up = false;
  for (; !waiting_.empty(); waiting_.pop_front()) {
    const gpu::Delivery delivery = waiting_.front().result->delivery();
    if (delivery == gpu::Delivery::under_way && !closing) break;
    gave_up = gave_up || delivery == gpu::Delivery::under_way;
    finish(waiting_.front(), delivery == gpu::Delivery::arrived);
  }
  for (; !metered_.empty(); metered_.pop_front()) {
    const gpu::Delivery delivery = metered_.front().parcel->delivery();
    if (delivery == gpu::Delivery::under_way) break;
    try {
      if (delivery == gpu::Delivery::arrived) charge(metered_.front());
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it goes uncharged
    }
  }
  closed_ = closed_ || closing;
  busy_ = !waiting_.empty();
  return gave_up;
}

void DeviceQueue::finish(Waiting& waiting, bool arrived) noexcept {
  Room& room = waiting.room;
  wire::Reason reason = wire::Reason::gpu_failed;
  try {
    if (arrived && !(waiting.spoiled && *waiting.spoiled)) {
      std::span<const std::byte> bytes = waiting.result->bytes().subspan(waiting.offset);
      if (bytes.size() < room.data.size()) room.shrink(bytes.size());
      if (bytes.data() != room.data.data()) {
        std::ranges::copy(bytes.first(room.data.size()), room.data.begin());
      }
      return room.reservation.commit();
    }
  } catch (const std::bad_alloc&) {
    reason = wire::Reason::no_memory;
  }
  if (waiting.spoiled) *waiting.spoiled = true;
  room.reservation.abort();
  // If the last fragment was never reserved, the Sender has counted the record.
  if (room.last) sender_.journal().drop(*waiting.site, waiting.label, reason);
}

void DeviceQueue::close(std::optional<std::chrono::nanoseconds> patience) noexcept {
  if (patience && busy()) sender_.back_pressure().wait_for_relief(*patience);
  const bool gave_up = collect(true);
  pin_.release(patience && !gave_up);
  if (!gave_up) return;
  warnings_.once("device late", [] {
    return "The Recorder closed before the GPU had finished, so its last records are dropped and "
           "counted. Synchronise and then close, or raise ring.block_timeout.";
  });
}

}  // namespace tensortap::detail
