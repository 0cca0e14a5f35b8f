#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "history/attempt_view.h"

namespace tensortap::detail {

struct Payload {
  std::span<std::byte> bytes;  ///< aligned to 64 bytes
  std::shared_ptr<void> owner;
};

/// Its bytes are not set.
Payload allocate_payload(std::size_t size);

/// Any stretch of a record's bytes, checked and decoded. It reads only the rows that hold them.
class PayloadReader {
 public:
  /// Takes a record's last row. Nothing if part of the record has just expired or has not yet
  /// reached this machine. Throws DamageError if part of it is lost.
  static std::optional<PayloadReader> open(AttemptView& view, const FoundRow& last);

  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }
  [[nodiscard]] bool lossy() const noexcept { return lossy_; }

  /// Fills `out` from `offset` on, within `size`. Small reads are quick if their offsets rise.
  /// False if the bytes have not yet reached this machine. Throws DamageError if they are damaged.
  [[nodiscard]] bool read(std::uint64_t offset, std::span<std::byte> out);

 private:
  explicit PayloadReader(AttemptView& view) : view_(&view) {}

  /// `out` has room for all of them.
  bool read_whole_parts(std::span<const FoundRow> parts, std::span<std::byte> out);
  bool fail(const FoundRow& part, const char* what);

  AttemptView* view_;
  std::vector<FoundRow> parts_;
  std::uint64_t size_ = 0;
  bool lossy_ = false;
  // The part that was last read for some of its bytes:
  Payload held_;
  std::uint64_t held_start_ = 0;
  std::uint64_t held_length_ = 0;
};

}  // namespace tensortap::detail
