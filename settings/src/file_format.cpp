#include "file_format.h"

#include <fmt/format.h>
#include <yaml-cpp/emitter.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>

#include "tensortap/core/text.h"
#include "tensortap/error.h"
#include "tree_builder.h"

namespace tensortap::detail {
namespace {

class YamlEvents final : public YAML::EventHandler {
 public:
  explicit YamlEvents(TreeBuilder& tree) : tree_(&tree) {}

  void OnDocumentStart(const YAML::Mark& mark) override {
    // Given a stray comma, yaml-cpp reports empty documents at the same place without end.
    if (mark.pos == document_start_) tree_->fail(mark.line + 1, "this is not valid YAML.");
    document_start_ = mark.pos;
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    tree_->scalar(nullptr, mark.line + 1, anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    tree_->alias(anchor, mark.line + 1);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    // An unquoted `!x` is a tag and no text at all; `!ENV ${X}` expects work that we do not do.
    if (tag.size() > 1 && !tag.starts_with("tag:yaml.org,2002:")) {
      tree_->fail(mark.line + 1,
                  "the tag " + excerpt(tag) + " is unknown. If it is text, put it in quotes.");
    }
    tree_->scalar(tag == "tag:yaml.org,2002:null" ? Value() : Value(text), mark.line + 1, anchor);
    if (tag == "?" && text == "<<") tree_->note_merge();
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    tree_->open(Value::array(), mark.line + 1, anchor);
  }
  void OnSequenceEnd() override { tree_->close(); }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    tree_->open(Value::object(), mark.line + 1, anchor);
  }
  void OnMapEnd() override { tree_->close(); }

 private:
  TreeBuilder* tree_;
  int document_start_ = -1;
};

void parse_yaml(std::string text, TreeBuilder& tree) {
  const auto last_line = static_cast<int>(std::ranges::count(text, '\n'));
  // yaml-cpp lets an open quote swallow the rest of a file, unless something follows the last
  // space.
  if (!text.empty() && std::isspace(static_cast<unsigned char>(text.back())) != 0) text += '#';
  std::istringstream stream(text);
  try {
    YAML::Parser parser(stream);
    YamlEvents events(tree);
    while (parser.HandleNextDocument(events)) {
    }
  } catch (const YAML::Exception& error) {
    if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) {
      tree.fail(last_line + 1, "the file ends inside quotes. Close the quote that was left open.");
    }
    tree.fail(std::clamp(error.mark.line, 0, last_line) + 1,
              "this is not valid YAML (" + excerpt(error.msg) +
                  "). Indent with spaces, and put patterns in quotes, as in \"*.bias\".");
  }
}

void parse_json(const std::string& text, TreeBuilder& tree) {
  std::istringstream stream(text);
  std::streamoff counted = 0;
  int line = 1;
  const auto catch_up = [&] {
    const std::streamoff read = stream.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    for (; counted + 1 < read; ++counted) line += text[counted] == '\n' ? 1 : 0;
  };
  const auto on_event = [&](int /*depth*/, Value::parse_event_t event, Value& value) {
    catch_up();
    if (event == Value::parse_event_t::object_start) {
      tree.open(Value::object(), line);
    } else if (event == Value::parse_event_t::array_start) {
      tree.open(Value::array(), line);
    } else if (event == Value::parse_event_t::key || event == Value::parse_event_t::value) {
      tree.scalar(value, line);
    } else {
      tree.close();
    }
    return true;
  };
  try {
    [[maybe_unused]] const Value without_lines =
        Value::parse(stream, on_event, true, /*ignore_comments=*/true);
  } catch (const Value::exception&) {
    catch_up();
    tree.fail(line,
              "this is not valid JSON in UTF-8. If it is YAML, end the file's name in .yaml.");
  }
}

/// Stops just past the limit, since the file may be endless.
std::string read_bytes(const std::filesystem::path& file) {
  constexpr std::size_t max_bytes = std::size_t{256} << 10U;
  std::string bytes(max_bytes + 1, '\0');
  std::ifstream stream(file, std::ios::binary);
  stream.read(bytes.data(), std::ssize(bytes));
  if (stream.eof()) return bytes.substr(0, static_cast<std::size_t>(stream.gcount()));
  throw BadValueError(fmt::format(
      "cannot read the settings file {}: {}. Check that the path names a YAML or JSON file of "
      "settings.",
      printable(file.native()),
      stream ? "it is larger than " + format_size(max_bytes)
             : std::generic_category().message(errno)));
}

bool needs_quotes(const std::string& text) {
  constexpr auto keywords = std::to_array<std::string_view>(
      {"null", "true", "false", "yes", "no", "on", "off", "y", "n"});
  const auto is_plain = [](char c) { return (c >= 'a' && c <= 'z') || c == '_'; };
  return text.empty() || !std::ranges::all_of(text, is_plain) ||
         std::ranges::count(keywords, text) != 0;
}

void emit_text(const std::string& text, YAML::Emitter& out) {
  if (needs_quotes(text)) out << YAML::DoubleQuoted;
  out << text;
}

// NOLINTNEXTLINE(misc-no-recursion): checked settings are shallow
void emit(const Value& value, YAML::Emitter& out) {
  if (value.is_object()) {
    if (value.empty()) out << YAML::Flow;
    out << YAML::BeginMap;
    for (auto entry = value.begin(); entry != value.end(); ++entry) {
      emit_text(entry.key(), out << YAML::Key);
      emit(entry.value(), out << YAML::Value);
    }
    out << YAML::EndMap;
  } else if (value.is_array()) {
    if (value.empty() || !value.front().is_structured()) out << YAML::Flow;
    out << YAML::BeginSeq;
    for (const Value& item : value) emit(item, out);
    out << YAML::EndSeq;
  } else if (value.is_string()) {
    emit_text(value.get_ref<const std::string&>(), out);
  } else if (value.is_null()) {
    out << YAML::LowerNull << YAML::Null;
  } else {
    out << value.dump();
  }
}

}  // namespace

Value load_settings_file(const std::filesystem::path& file, FileLines& lines) {
  lines.file = printable(file.native());
  if (file.extension() != ".json") return parse_yaml_text(read_bytes(file), lines);
  TreeBuilder tree(lines);
  parse_json(read_bytes(file), tree);
  return tree.take();
}

Value parse_yaml_text(const std::string& text, FileLines& lines) {
  TreeBuilder tree(lines);
  parse_yaml(text, tree);
  return tree.take();
}

std::string write_yaml(const Value& value) {
  YAML::Emitter out;
  emit(value, out);
  return std::string(out.c_str(), out.size()) + "\n";
}

}  // namespace tensortap::detail
