#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <vector>

// All output goes through here, so that no stored text reaches a terminal as escape codes.
namespace tensortap::cli {

/// Whoever read the output has gone, as `head` does.
class OutputClosed : public std::exception {};

/// Writes the program's own text to the standard output as it is.
void print(std::string_view text);
/// Writes one line, with its control characters escaped.
void print_line(std::string_view line = {});
/// Throws OutputClosed, or Error if the output cannot be written.
void flush_output();
/// Throws OutputClosed without writing anything, for a command that has long silences.
void check_output_is_read();
/// Writes one line to the standard error, after the program's name.
void note(std::string_view message) noexcept;

/// `text` as one word of a shell command that the user may copy.
std::string shell_word(std::string_view text);

/// Rows in aligned columns.
class Table {
 public:
  /// One character a column: '<' aligns it left and '>' right.
  explicit Table(std::string_view alignments) : alignments_(alignments) {}
  void add(std::vector<std::string> row);
  void print(std::string_view indent = {}) const;

 private:
  std::string alignments_;
  std::vector<std::vector<std::string>> rows_;
};

/// Replaces the standard error's last line, if that is a terminal. Empty text erases it.
void show_status(std::string_view text);

}  // namespace tensortap::cli
