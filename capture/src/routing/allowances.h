#pragma once

#include <chrono>
#include <cstddef>
#include <vector>

namespace tensortap::detail {

/// Shares time between accounts. Each may overdraw once, and must then wait until it has earned
/// that back. Income goes in equal parts to those that lack any, so an account that needs less
/// than an equal part never waits, and the costliest wait longest.
class Allowances {
 public:
  using Seconds = std::chrono::duration<double>;

  /// Returns the new account's number.
  std::size_t open(Seconds balance) {
    balances_.push_back(balance);
    return balances_.size() - 1;
  }
  void spend(std::size_t account, Seconds time) noexcept { balances_[account] -= time; }
  [[nodiscard]] bool overdrawn(std::size_t account) const noexcept {
    return balances_[account] < Seconds::zero();
  }
  /// No account saves more than `reserve`.
  void earn(Seconds income, Seconds reserve) noexcept;

 private:
  std::vector<Seconds> balances_;
};

}  // namespace tensortap::detail
