#include "tensortap/rundir/held_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
#include <string_view>
#include <system_error>
#include <utility>

namespace tensortap::detail {

HeldFolder::HeldFolder(const std::filesystem::path& folder)
    : HeldFolder(open_file(folder, O_PATH | O_DIRECTORY)) {}

HeldFolder::HeldFolder(Fd folder)
    : fd_(std::move(folder)), path_(fmt::format("/proc/self/fd/{}", fd_.get())) {}

std::filesystem::path HeldFolder::location() const {
  constexpr std::string_view deleted = " (deleted)";
  std::error_code unknown;
  std::string target = std::filesystem::read_symlink(path_, unknown);
  if (target.ends_with(deleted) && is_deleted()) target.resize(target.size() - deleted.size());
  return target;
}

std::string HeldFolder::explain(std::string message) const {
  const std::string place = location();
  const std::string& link = path_.native();
  for (auto at = message.find(link); at != std::string::npos;
       at = message.find(link, at + place.size())) {
    message.replace(at, link.size(), place);
  }
  return message;
}

bool HeldFolder::is_deleted() const {
  struct stat status{};
  if (::fstat(fd_.get(), &status) != 0) return errno == ESTALE || errno == ENOENT;
  // Some FUSE file systems count no links to any folder.
  std::error_code gone;
  return status.st_nlink == 0 && (std::filesystem::is_empty(path_, gone) || gone);
}

}  // namespace tensortap::detail
