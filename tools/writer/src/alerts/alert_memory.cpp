#include "alerts/alert_memory.h"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstring>
#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>

#include "tensortap/core/file.h"
#include "tensortap/error.h"
#include "tensortap/rundir/file_names.h"

namespace tensortap::writer {
namespace {

using namespace detail;

constexpr std::chrono::seconds longest_unsaved{10};

// The file is the objects' own bytes, since only the same program reads it. Its hash covers their
// sizes, so that `recover` of another release passes it over.
std::size_t hash_of(std::string_view bytes) noexcept {
  return std::hash<std::string_view>()(bytes) + (sizeof(NameWatch) << 20U) +
         (sizeof(RuleWatch) << 10U) + sizeof(AlertMemory::Common);
}

template <typename T>
void put_bytes(std::string& bytes, const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <typename T>
T take_bytes(std::string_view& bytes) {
  if (bytes.size() < sizeof(T)) throw DamageError("the file ends early");
  std::array<char, sizeof(T)> raw{};
  bytes.remove_prefix(bytes.copy(raw.data(), raw.size()));
  return std::bit_cast<T>(raw);
}

}  // namespace

AlertMemory::AlertMemory(const std::filesystem::path& attempt) : path_(attempt / files::baselines) {
  try {
    load();
  } catch (const std::exception&) {
    common = {};
    watches.clear();
  }
  saved_steps_ = common.steps;
  next_save_ = Clock::now() + longest_unsaved;
}

void AlertMemory::load() {
  const std::optional<std::string> file = read_file(path_);
  if (!file) return;
  std::string_view bytes = *file;
  const auto hash = take_bytes<std::size_t>(bytes);
  if (hash != hash_of(bytes)) return;
  common = take_bytes<Common>(bytes);
  while (!bytes.empty()) {
    Watches& own = watches[take_bytes<std::uint64_t>(bytes)];
    if (take_bytes<bool>(bytes)) own.built_in = take_bytes<NameWatch>(bytes);
    own.rules.resize(take_bytes<std::size_t>(bytes));
    for (Rule& rule : own.rules) rule = take_bytes<Rule>(bytes);
  }
}

void AlertMemory::save_now_and_then() noexcept {
  const std::uint64_t unsaved = common.steps - saved_steps_;
  if (unsaved == 0 || common.steps < Baseline::values_to_learn) return;
  const auto began = Clock::now();
  if (unsaved < common.steps / 8 && began < next_save_) return;
  saved_steps_ = common.steps;
  try {
    std::string bytes(sizeof(std::size_t), '\0');
    put_bytes(bytes, common);
    for (const auto& [key, own] : watches) {
      put_bytes(bytes, key);
      put_bytes(bytes, own.built_in.has_value());
      if (own.built_in) put_bytes(bytes, *own.built_in);
      put_bytes(bytes, own.rules.size());
      for (const Rule& rule : own.rules) put_bytes(bytes, rule);
    }
    const std::size_t hash = hash_of(std::string_view(bytes).substr(sizeof hash));
    std::memcpy(bytes.data(), &hash, sizeof hash);
    replace_file(path_, bytes);
  } catch (const std::exception&) {
    // The store reports a disk that takes nothing.
  }
  // A hundredth of the writer's time at most, however many names there are.
  next_save_ = began + std::max<Clock::duration>(longest_unsaved, 100 * (Clock::now() - began));
}

void AlertMemory::remove_file() noexcept {
  std::error_code ignored;
  std::filesystem::remove(path_, ignored);
}

}  // namespace tensortap::writer
