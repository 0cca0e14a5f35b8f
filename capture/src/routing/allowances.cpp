#include "routing/allowances.h"

#include <algorithm>

namespace tensortap::detail {

void Allowances::earn(Seconds income, Seconds reserve) noexcept {
  // Each round fills an account or uses up the income.
  for (std::size_t round = 0; round < balances_.size(); ++round) {
    const auto lacking = std::ranges::count_if(balances_, [&](Seconds b) { return b < reserve; });
    if (lacking == 0 || income <= Seconds::zero()) break;
    const Seconds part = income / static_cast<double>(lacking);
    income = Seconds::zero();
    for (Seconds& balance : balances_) {
      if (balance >= reserve) continue;
      income += std::max(balance + part - reserve, Seconds::zero());
      balance = std::min(balance + part, reserve);
    }
  }
  for (Seconds& balance : balances_) balance = std::min(balance, reserve);
}

}  // namespace tensortap::detail
