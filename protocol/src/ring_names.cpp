#include "tensortap/protocol/ring_names.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <system_error>

#include "tensortap/core/file.h"
#include "tensortap/error.h"
#include "tensortap/ringbuffer/ring_memory.h"

namespace tensortap::detail {
namespace {

constexpr std::string_view ring_name_prefix = "tensortap-";
constexpr std::size_t longest_group = 100;

/// With its dot, or empty text.
std::string group_suffix() {
  const char* group = std::getenv("TENSORTAP_RING_GROUP");  // NOLINT(concurrency-mt-unsafe): set-up
  return group == nullptr || *group == '\0' ? "" : std::string(".") + group;
}

}  // namespace

std::string new_ring_name() {
  const std::string suffix = group_suffix();
  if (suffix.size() > longest_group + 1 || suffix.find('/') != std::string::npos) {
    throw BadValueError("TENSORTAP_RING_GROUP must have at most 100 bytes, and no slash.");
  }
  return std::string(ring_name_prefix) + std::to_string(::getpid()) + "-" + random_token() + suffix;
}

bool is_ring_name(std::string_view name) noexcept {
  return name.starts_with(ring_name_prefix) && name.find('/') == std::string_view::npos;
}

std::vector<DeadRing> list_dead_rings() {
  const std::string suffix = group_suffix();
  std::vector<DeadRing> rings;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator("/dev/shm", unreadable)) {
    const std::string name = entry.path().filename();
    if (!is_ring_name(name) || name.substr(std::min(name.find('.'), name.size())) != suffix) {
      continue;
    }
    struct stat file{};
    if (::lstat(entry.path().c_str(), &file) != 0 || !S_ISREG(file.st_mode) ||
        file.st_uid != ::geteuid() || ring::Memory::is_in_use(name)) {
      continue;
    }
    rings.push_back({name, std::chrono::seconds(std::time(nullptr) - file.st_mtime)});
  }
  return rings;
}

}  // namespace tensortap::detail
