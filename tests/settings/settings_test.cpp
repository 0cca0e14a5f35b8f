#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "support/temp_folder.h"
#include "table.h"
#include "tensortap/error.h"
#include "tensortap/settings/settings_stack.h"

namespace tensortap::detail {
namespace {

using namespace std::chrono_literals;
using Words = std::vector<std::string>;

Value json(const std::string& text) { return Value::parse(text); }

Config layers(const Words& texts) {
  Config config;
  for (const std::string& text : texts) config.add(json(text));
  return config;
}

Settings with(const std::string& key, const Value& value) {
  return SettingsStack(Config{{key, value}}, {}).resolve("");
}

Words first_patterns(const Settings& settings) {
  Words patterns;
  for (const ListenerSpec& listener : settings.listeners)
    patterns.push_back(listener.patterns.at(0));
  return patterns;
}

template <typename Action>
std::string complaint(Action action) {
  try {
    action();
  } catch (const BadValueError& error) {
    return error.what();
  }
  return "no error";
}

#define EXPECT_HAS(text, part) \
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, std::string(part), std::string(text))

TEST(Settings, DefaultsAreTheStructsAndTheUsualListener) {
  const SettingsStack stack({}, {});
  const Settings settings = stack.resolve("train");
  const Settings plain;
  EXPECT_EQ(settings.ring_block_timeout, plain.ring_block_timeout);
  EXPECT_EQ(settings.writer_commit_interval, plain.writer_commit_interval);
  EXPECT_EQ(settings.writer_memory_limit, plain.writer_memory_limit);
  EXPECT_FALSE(settings.ring_size);
  EXPECT_EQ(
      stack.get("listeners", ""),
      json(R"([{"type": "stats", "patterns": ["act/*", "act_grad/*", "param/*", "grad/*"]}])"));
  EXPECT_EQ(stack.get("ring", ""),
            json(R"({"size": null, "on_full": "block", "block_timeout": "10s"})"));
}

TEST(Settings, TheManualListsEveryKeyWithItsDefault) {
  std::stringstream manual;
  manual << std::ifstream(TENSORTAP_DOCS "/settings.md").rdbuf();
  for (const Setting& setting : all_settings()) {
    const Value value = setting.default_value();
    std::string row = "| `" + std::string(setting.key) + "` | ";
    if (!value.is_array())
      row += "`" + (value.is_string() ? value.get<std::string>() : value.dump()) + "`";
    EXPECT_NE(manual.str().find(row), std::string::npos) << row;
  }
}

TEST(Settings, SizesTimesAndWordsReadAsTyped) {
  for (const char* size : {"256MiB", " 256 mib ", "256M", "256Mi", "0.25g", "268435456",
                           "268_435_456", "268,435,456", "2.68435456e8", "256\u00a0MiB"}) {
    EXPECT_EQ(with("ring.size", size).ring_size, 256U << 20U) << size;
  }
  EXPECT_EQ(with("store.max_size", "1.1 GB").store_max_size, 1'100'000'000U);
  EXPECT_EQ(with("store.min_free", 0).store_min_free, 0U);
  EXPECT_FALSE(with("store.max_size", "None").store_max_size);
  for (const Value& time : json(R"(["90s", "1.5 min", "1m30s", "90000ms", "9e1", 90, 90.0])")) {
    EXPECT_EQ(with("ring.block_timeout", time).ring_block_timeout, 90s) << time;
  }
  EXPECT_EQ(with("ring.on_full", "Drop").ring_on_full, OnFull::drop);
  EXPECT_EQ(with("run.if_exists", "ASK").run_if_exists, IfExists::ask);
  EXPECT_FALSE(with("capture.enabled", "Off").capture_enabled);
}

TEST(Settings, BadInputNamesTheKeyAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"ring.sise": 1})", "ring.sise is not a setting. Did you mean ring.size?"},
      {R"({"rnig": {"size": 1}})", "Did you mean ring?"},
      {R"({"on_full": "drop"})", "Did you mean ring.on_full?"},
      {R"({"ring": 5})", "ring must be a mapping"},
      {R"([1])", "the settings must be a mapping"},
      {R"({"ring.size": 256})", "ring.size must be from 64 KiB to 64 GiB"},
      {R"({"ring.size": "1,5 GB"})", "must be a size such as"},
      {R"({"ring.size": "1,500 MB"})", "must be a size such as"},
      {R"({"ring.size": true})", "must be a size such as"},
      {R"({"store.min_free": 0.05})", "must be a size such as"},
      {R"({"store.max_size": "1e300 GB"})", "must be from"},
      {R"({"ring.block_timeout": "nan"})", "must be a time such as"},
      {R"({"ring.block_timeout": "1m30"})", "must be a time such as"},
      {R"({"ring.block_timeout": -1})", "must be from 0s"},
      {R"({"ring.on_full": "wait"})", "must be block or drop, not 'wait'"},
      {R"({"writer.fsync": 2})", "must be true or false"},
      {R"({"modes.validate.ring.size": "1MiB"})", "cannot differ by mode"},
      {R"({"modes.validate.capture.enabld": false})", "Did you mean capture.enabled?"},
      {R"({"modes": {"validate": {"modes": {}}}})", "is not a setting"},
      {R"({"listeners": [{"patterns": "*"}]})", "listeners[0] has no type"},
      {R"({"listeners": {"type": "stats"}})", "has no patterns"},
      {R"({"listeners": ["*"]})", "must be a mapping with type and patterns"},
      {R"({"listeners": {"type": "door", "patterns": "*"}})", "window, fingerprint or attention"},
      {R"({"listeners": {"type": "stats", "pattern": "*"}})", "Did you mean patterns?"},
      {R"({"listeners": {"type": "stats", "patterns": []}})", "patterns is empty"},
      {R"({"listeners": {"type": "stats", "patterns": "*", "every": 0}})",
       "every must be at least"},
      {R"({"listeners": {"type": "stats", "patterns": "*", "every": 1.5}})", "a whole number"},
      {R"({"listeners": {"type": "stats", "patterns": "*", "stop": 0}})", "greater than start"},
      {R"({"compression": {"format": "zstd"}})", "has no param_filter"},
      {R"({"compression": [{"param_filter": "*"}]})", "compression[0] has no format"},
      {R"({"compression": {"format": "zip", "param_filter": "*"}})", "fp16 or mx8-e4m3, not 'zip'"},
      {R"({"compression": {"format": "mx8", "param_filter": "*"}})", "lacks. Use mx8-e4m3"},
      {R"({"compression": {"format": "mx10-e2m7", "param_filter": "*"}})", "lacks. Use bf16"},
      {R"({"selective_grad": {"init_method": "outlier"}})", "lacks. Use topk"},
      {R"({"compression": {"format": "zstd", "param_filter": [3]}})", "param_filter[0] must be"},
  };
  for (const auto& c : cases)
    EXPECT_HAS(complaint([&] { SettingsStack(layers({c.first}), {}); }), c.second);
  EXPECT_HAS(complaint([] { validate({.patterns = {"\xff"}}); }), "patterns must be UTF-8");
  EXPECT_HAS(complaint([] { (void)SettingsStack({}, {}).get("ring.sizes", ""); }), "ring.size?");
}

TEST(Settings, MappingsMergeListsConcatenateAndNullRemoves) {
  const std::vector<ListenerSpec> code = {{ListenerType::norm, {"code"}},
                                          {ListenerType::custom, {"own"}}};
  const SettingsStack stack(
      layers({R"({"ring": {"size": "1MiB", "on_full": "drop"}, "writer.fsync": true,
                  "listeners": {"type": "tensor", "patterns": "one"},
                  "compression": {"format": "bf16", "param_filter": "a"}})",
              R"({"ring.size": "2MiB", "writer": null, "compression": null,
                  "listeners": [{"type": "stats", "patterns": ["two"]}]})",
              R"({"compression": [{"format": "MX8_E4M3", "param_filter": "b"}]})"}),
      code);
  const Settings settings = stack.resolve("");
  EXPECT_EQ(stack.get("ring.size", ""), "2MiB");
  EXPECT_EQ(settings.ring_on_full, OnFull::drop);
  EXPECT_FALSE(settings.writer_fsync);
  EXPECT_EQ(first_patterns(settings), (Words{"code", "one", "two"}));
  EXPECT_EQ(settings.listeners[0].name, "norm");
  EXPECT_EQ(settings.compression, (std::vector<CompressionRule>{{Encoding::mx8_e4m3, {{"b"}}}}));
}

TEST(Settings, ACustomListenerOrAnEmptyListStopsTheDefaultOne) {
  const std::vector<ListenerSpec> custom = {{ListenerType::custom, {"*"}}};
  const SettingsStack stack({}, custom);
  EXPECT_TRUE(stack.resolve("").listeners.empty());
  EXPECT_TRUE(parse_settings(stack.effective()).listeners.empty());
  EXPECT_TRUE(with("listeners", Value::array()).listeners.empty());
}

TEST(Settings, ListenersAreCountedAcrossLayers) {
  const Value one = json(R"({"type": "stats", "patterns": "*"})");
  const std::vector<ListenerSpec> many(max_listeners, {ListenerType::custom, {"*"}});
  SettingsStack full({}, many);
  EXPECT_HAS(complaint([&] { full.set("modes.validate.listeners", one); }), "at most 64");
  EXPECT_HAS(complaint([&] { SettingsStack(Config{{"listeners", one}}, many); }), "there are 65");
}

TEST(Settings, ModesOverrideUntilSetOrAScopeDoes) {
  SettingsStack stack(layers({R"({"modes.validate.capture.enabled": false, "modes": {
      "eval.run": {"listeners": {"type": "tensor", "patterns": "eval"}},
      "gone": {"ring": {"on_full": "drop"}}}})",
                              R"({"modes.gone": null})"}),
                      {});
  EXPECT_TRUE(stack.resolve("train").capture_enabled);
  EXPECT_FALSE(stack.resolve("validate").capture_enabled);
  EXPECT_EQ(stack.get("modes.validate.capture.enabled", ""), false);
  EXPECT_EQ(first_patterns(stack.resolve("eval.run")), Words{"eval"});
  EXPECT_EQ(stack.resolve("gone").ring_on_full, OnFull::block);

  const auto scope = stack.push_scope(json(R"({"capture.enabled": true})"));
  EXPECT_TRUE(stack.resolve("validate").capture_enabled);
  EXPECT_FALSE(stack.effective()["modes"].contains("validate"));
  stack.pop_scope(scope);
  EXPECT_FALSE(stack.resolve("validate").capture_enabled);
  stack.set("modes.train.ring.on_full", "drop");
  EXPECT_EQ(stack.get("ring.on_full", "train"), "drop");
  stack.set("modes", nullptr);
  EXPECT_EQ(stack.get("modes", ""), Value::object());
}

TEST(Settings, SetAndScopesReplaceAndScopesEndInAnyOrder) {
  SettingsStack stack(
      layers({R"({"ring.block_timeout": 1, "listeners": {"type": "stats", "patterns": "old"}})"}),
      {});
  stack.set("listeners", json(R"({"type": "stats", "patterns": "new"})"));
  EXPECT_EQ(first_patterns(stack.resolve("")), Words{"new"});
  const auto timeout = [&] { return stack.resolve("").ring_block_timeout; };
  const auto outer = stack.push_scope(json(R"({"ring.block_timeout": 2})"));
  const auto inner = stack.push_scope(json(R"({"ring": {"block_timeout": 3}})"));
  stack.set("ring.block_timeout", 4);
  EXPECT_EQ(timeout(), 3s);
  stack.pop_scope(outer);
  EXPECT_EQ(timeout(), 3s);
  stack.pop_scope(inner);
  EXPECT_EQ(timeout(), 4s);
  stack.set("ring.block_timeout", nullptr);
  EXPECT_EQ(timeout(), 10s);
}

TEST(Settings, ARefusedChangeChangesNothing) {
  SettingsStack stack({}, {});
  const Value before = stack.effective();
  for (const char* key : {"ring.size", "writer.fsync", "store", "run.if_exists"}) {
    EXPECT_HAS(complaint([&] { stack.set(key, nullptr); }), "cannot change mid-run");
  }
  EXPECT_THROW(stack.set("ring", json(R"({"on_full": "drop", "size": "1MiB"})")), BadValueError);
  EXPECT_THROW(stack.push_scope(json(R"({"capture.enabled": false, "x": 1})")), BadValueError);
  EXPECT_EQ(stack.effective(), before);
}

class SettingsFile : public ::testing::Test {
 protected:
  void TearDown() override { unsetenv("TENSORTAP_CONFIG"); }

  std::filesystem::path write(const std::string& bytes, const char* name = "c.yaml") {
    std::ofstream(folder_ / name, std::ios::binary) << bytes;
    return folder_ / name;
  }
  Value load(const std::string& bytes, const char* name = "c.yaml") {
    return SettingsStack(Config().add_file(write(bytes, name)), {}).effective();
  }
  std::string refusal(const std::string& bytes, const char* name = "c.yaml") {
    return complaint([&] { load(bytes, name); });
  }

 private:
  testing::TempFolder folder_;
};

TEST_F(SettingsFile, EverySpellingGivesTheSameSettings) {
  const Value clean = load(
      "ring:\n  on_full: drop\nlisteners:\n  - type: stats\n    patterns: ['\u00e9\U0001f600']\n   "
      " every: 1000\n");
  EXPECT_EQ(parse_settings(clean).listeners.at(0).every, 1000);
  const std::u16string wide =
      u"\ufeffring.on_full: drop\r\nlisteners: {type: stats, patterns: \u00e9\U0001f600, every: "
      u"1_000}";
  std::string little;
  std::string big;
  for (const char16_t unit : wide) {
    little += {static_cast<char>(unit), static_cast<char>(unit >> 8U)};
    big += {static_cast<char>(unit >> 8U), static_cast<char>(unit)};
  }
  // NOLINTBEGIN(bugprone-suspicious-missing-comma): long files wrap
  for (const std::string& text :
       Words{little, big, little.substr(2),
             "\ufeff---\r\n# caf\xe9\r\nring: {on_full: Drop}  # now\r\nlisteners:\r\n  type: "
             "Stats\r\n  patterns: \u00e9\U0001f600\r\n  every: 1e3\r\n---\r\n",
             "ring.on_full: drop\nlisteners:\n- <<: {type: stats, every: 5}\n  patterns: "
             "\u00e9\U0001f600\n  every: 1000.0"}) {
    EXPECT_EQ(load(text), clean) << text;
  }
  // NOLINTEND(bugprone-suspicious-missing-comma)
  EXPECT_EQ(
      load("\ufeff// note\r\n{\n\t\"ring.on_full\":\"drop\",\"listeners\":[{\"type\":\"stats\","
           "\"patterns\":\"\\u00e9\\ud83d\\ude00\",\"every\":1e3}]}",
           "c.json"),
      clean);
  EXPECT_EQ(load("# nothing yet\n"), SettingsStack({}, {}).effective());
}

TEST_F(SettingsFile, SavedSettingsLoadAgainWithTheirTextIntact) {
  const Words odd = {
      "1e3", "null",      "~",     "true",         "*",
      "007", " a: b #c ", "\"'\\", "\n\t\x01\x7f", "\u0085\u00a0\u2028\ufeff\U0001f600",
      "<<",  "[x]"};
  const std::vector<ListenerSpec> code = {
      {ListenerType::tensor, odd, "1.10", odd, 3, -5, (1LL << 62) + 1, odd}};
  Config config{{"ring.size", 1 << 20}, {"ring.block_timeout", 1e-5}, {"store.max_size", "1 GB"}};
  for (const std::string& mode : odd) {
    Value layer;
    layer["modes"][mode]["compression"] = {{"format", "fp16"}, {"param_filter", mode}};
    config.add(layer);
  }
  const SettingsStack stack(config, code);
  const Value loaded = load(stack.to_yaml());
  EXPECT_EQ(loaded, stack.effective()) << stack.to_yaml();
  EXPECT_EQ(parse_settings(loaded).listeners, code);
}

TEST_F(SettingsFile, TheEnvironmentsFileComesAfterConfig) {
  setenv("TENSORTAP_CONFIG", write("ring.on_full: drop").c_str(), 1);
  EXPECT_EQ(with("ring.on_full", "block").ring_on_full, OnFull::drop);
  EXPECT_EQ(parse_settings(Value::object()).ring_on_full, OnFull::block);
  setenv("TENSORTAP_CONFIG", (write("") / "missing").c_str(), 1);
  EXPECT_HAS(complaint([] { SettingsStack({}, {}); }), "TENSORTAP_CONFIG");
}

TEST_F(SettingsFile, MistakesGetTheirFileAndLine) {
  EXPECT_HAS(refusal("# c\nring:\n  size: 1MiB\n  on_ful: drop\n"),
             "c.yaml:4: ring.on_ful is not a setting. Did you mean ring.on_full?");
  EXPECT_HAS(refusal("{\n\"ring\": {\n\n\"sise\": 1\n}}"), "c.yaml:4: ring.sise");
  EXPECT_HAS(
      refusal("listeners:\n- {type: stats, patterns: a}\n- type: stats\n  patterns: a\n  every: x"),
      "c.yaml:5: listeners[1].every must be");
  EXPECT_HAS(refusal("ring: {}\nring: {}"), "c.yaml:2: ring is given twice");
  EXPECT_HAS(refusal("listeners:\n  patterns: *.bias"), "put patterns in quotes");
  EXPECT_HAS(refusal("listeners: {type: stats, patterns: a, exclude: !bias }"), "put it in quotes");
  EXPECT_HAS(refusal("ring: {}\n---\nrun: {}"), "c.yaml:3: a second document");
  EXPECT_HAS(refusal("listeners:\n  type: stats\n  patterns: \"a\n  every: 5\n"), "inside quotes");
  EXPECT_HAS(refusal(","), "not valid YAML");
  EXPECT_HAS(refusal(std::string("\x89HDF\r\n\0\0", 8)), "c.yaml");
  EXPECT_HAS(refusal("# old\rring.on_full: drop\rring.size: 1MiB\r"), "c.yaml:1: ");
  EXPECT_HAS(refusal("ring: {}\n```\n"), "c.yaml:2: ");
  EXPECT_HAS(refusal("ring:\n\u00a0\u00a0size: 1MiB\n"), "c.yaml:2: ");
  EXPECT_HAS(refusal("// note\n{\"ring.size\": 1}"), "c.yaml:");
  EXPECT_HAS(refusal("{\n\"ring\": {\n\n\"sise\": 1\n}}", "c.json"), "c.json:4: ring.sise");
  EXPECT_HAS(refusal("{\n\"ring\": {},\n}", "c.json"), "c.json:3: this is not valid JSON");
  EXPECT_HAS(refusal("ring: {}", "c.json"), "c.json:1: this is not valid JSON");
  EXPECT_HAS(refusal(std::string(100000, '['), "c.json"), "nested more than 32 deep");
}

TEST_F(SettingsFile, OversizedAndEndlessFilesAreRefused) {
  EXPECT_HAS(refusal(std::string(1 << 20, '#')), "larger than 256 KiB");
  EXPECT_HAS(refusal(std::string(5000, '[')), "nested more than 32 deep");
  EXPECT_HAS(refusal(std::string(100000, '[') + std::string(100000, ']')), "nested more than");
  EXPECT_HAS(refusal("a: &a [*a]"), "contains it");
  std::stringstream bomb;
  bomb << "k0: &a0 [x]\n";
  for (int i = 0; i < 25; ++i) {
    bomb << "k" << i + 1 << ": &a" << i + 1 << " [*a" << i << ", *a" << i << ", *a" << i << "]\n";
  }
  EXPECT_HAS(refusal(bomb.str()), "too many values");
}

}  // namespace
}  // namespace tensortap::detail
