#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

namespace tensortap::detail {

/// Numbers the names, modes and attributes that records refer to, from 1. The numbers hold in
/// every attempt of a Recorder. Any thread may call it; it takes a lock.
class TextTable {
 public:
  /// 0 without the memory for it.
  std::uint32_t intern(std::string_view text) noexcept;
  /// The inverse, valid as long as the table. Empty for 0.
  std::string_view text(std::uint32_t id) noexcept;

 private:
  std::mutex mutex_;
  std::deque<std::string> texts_;
  std::unordered_map<std::string_view, std::uint32_t> ids_;
};

}  // namespace tensortap::detail
