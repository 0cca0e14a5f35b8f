#include "terminal.h"

#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <tuple>

#include "tensortap/core/file.h"
#include "tensortap/core/text.h"

namespace tensortap::cli {
namespace {

constexpr std::size_t widest_column = 60;  // one very long name must not push every row aside

[[noreturn]] void throw_output_error() {
  if (errno == EPIPE) throw OutputClosed();
  detail::throw_file_error("write to", "the standard output");
}

void write_to_stderr(std::string_view text) noexcept {
  std::ignore = std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size()) throw_output_error();
}

void print_line(std::string_view line) { print(detail::printable(line) + "\n"); }

void flush_output() {
  if (std::fflush(stdout) != 0) throw_output_error();
}

void check_output_is_read() {
  pollfd output{.fd = STDOUT_FILENO, .events = 0, .revents = 0};
  if (poll(&output, 1, 0) > 0) throw OutputClosed();
}

void note(std::string_view message) noexcept {
  std::ignore = std::fflush(stdout);  // keeps the order where both go to one place
  try {
    write_to_stderr("tensortap: " + detail::printable(message) + "\n");
  } catch (const std::bad_alloc&) {
    write_to_stderr("tensortap: out of memory\n");
  }
}

std::string shell_word(std::string_view text) {
  constexpr std::string_view plain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
  if (!text.empty() && text.find_first_not_of(plain) == std::string_view::npos) {
    return std::string(text);
  }
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return word + "'";
}

void Table::add(std::vector<std::string> row) {
  for (std::string& cell : row) cell = detail::printable(cell);
  rows_.push_back(std::move(row));
}

void Table::print(std::string_view indent) const {
  std::vector<std::size_t> widths(alignments_.size());
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths.at(i) = std::max(widths.at(i), std::min(detail::display_width(row[i]), widest_column));
    }
  }
  for (const auto& row : rows_) {
    std::string line(indent);
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - std::min(widths[i], detail::display_width(row[i])),
                                ' ');
      line += (alignments_[i] == '>' ? padding + row[i] : row[i] + padding) + "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    print_line(line);
  }
}

void show_status(std::string_view text) {
  if (isatty(STDERR_FILENO) == 1) write_to_stderr(fmt::format("\r\x1b[K{}", text));
}

}  // namespace tensortap::cli
