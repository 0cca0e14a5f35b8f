#include "warnings.h"

#include <cstdio>

#include "tensortap/core/text.h"

namespace tensortap::detail {

bool Warnings::is_first(std::string_view key) {
  const std::scoped_lock lock(mutex_);
  return !given_.contains(key) && given_.emplace(key).second;
}

void Warnings::show(std::string_view message) const {
  const std::string safe = printable(message);
  if (show_) {
    show_(safe);
  } else {
    static_cast<void>(std::fputs(("tensortap: " + safe + "\n").c_str(), stderr));
  }
}

void Warnings::warn_of_failure(const char* what, const char* error) noexcept {
  once(what, [&] { return std::string(what) + ": " + error; });
}

}  // namespace tensortap::detail
