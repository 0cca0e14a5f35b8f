#include "numbered_entries.h"

#include <dirent.h>
#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <memory>
#include <string>

#include "tensortap/core/file.h"

namespace tensortap::detail {

std::vector<int> list_numbered(const std::filesystem::path& folder, std::string_view prefix,
                               std::string_view suffix) {
  std::vector<int> numbers;
  // Not directory_iterator, which ends the process when it cannot allocate.
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(folder.c_str()), &::closedir);
  if (!stream) {
    if (errno != ENOENT && errno != ENOTDIR) throw_file_error("list", folder);
    return numbers;
  }
  const auto next_entry = [&] {
    errno = 0;
    const dirent* entry = ::readdir(stream.get());
    if (entry == nullptr && errno != 0 && errno != ENOENT) throw_file_error("list", folder);
    return entry;
  };
  while (const dirent* entry = next_entry()) {
    const std::string name = entry->d_name;
    if (!name.starts_with(prefix)) continue;
    int number = -1;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
    if (number >= 0 && name == fmt::format("{}{}{}", prefix, number, suffix)) {
      numbers.push_back(number);
    }
  }
  std::ranges::sort(numbers);
  return numbers;
}

}  // namespace tensortap::detail
