#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

namespace tensortap::detail {

class Site;
struct Moment;

/// While it lives, this thread is handing a tensor of this call to the custom listeners.
class OfferedCall {
 public:
  explicit OfferedCall(std::uint32_t call) noexcept;
  OfferedCall(const OfferedCall&) = delete;
  OfferedCall& operator=(const OfferedCall&) = delete;
  ~OfferedCall();

  [[nodiscard]] static std::optional<std::uint32_t> current() noexcept;

 private:
  std::optional<std::uint32_t> outer_;
};

/// Numbers logged values. What a listener logs about a tensor gets that tensor's call, since
/// gradients arrive last call first, unless the name has that call already. Any thread may call it.
class LoggedCalls {
 public:
  std::uint32_t next(Site& site, const Moment& moment);

 private:
  struct Used {
    std::int64_t step = 0;
    std::set<std::uint32_t> calls;
  };

  std::mutex mutex_;
  std::map<std::pair<const Site*, std::uint32_t>, Used> used_;  ///< by site and mode
};

}  // namespace tensortap::detail
