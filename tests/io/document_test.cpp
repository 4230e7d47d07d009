#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "base/text.hpp"
#include "formats/sample.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "io/json_reader.hpp"
#include "io/yaml.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

Value random_value(std::mt19937& random, int depth) {
  static const Value scalars[] = {{},    true,   -7,   Count{1} << 62, 0.25,   1e-5,        1e300,    "",
                                  "yes", "null", "12", "1e3",          "a: b", "#\"\\\n\t", "\u00e9", "- x"};
  const std::size_t size = random() % 4;
  Value value = random() % 2 == 0 ? Value(Value::Array()) : Value::object();
  if (depth == 0 || random() % 3 == 0) return scalars[random() % std::size(scalars)];
  for (std::size_t i = 0; i < size; ++i) {
    if (value.is_array()) value.push_back(random_value(random, depth - 1));
    if (value.is_object()) value.set("key " + std::to_string(i), random_value(random, depth - 1));
  }
  return value;
}

TEST(Documents, SurviveJsonAndYaml) {
  std::mt19937 random(1);
  for (int i = 0; i < 300; ++i) {
    const Value value = Value::object({{"value", random_value(random, 4)}});
    EXPECT_TRUE(parse_document(to_json(value), "") == value) << to_json(value);
    EXPECT_TRUE(parse_document(to_yaml(value), "") == value) << to_yaml(value);
  }
}

TEST(Json, TakesWhatPythonAndPeopleWrite) {
  EXPECT_EQ(to_json(read_document(sample("json.json")), -1),
            "{\"a\":[1,-2500.0,\"\u00e9\U0001F600\\n\",null,null],\"b\":{\"c\":\"4M\",\"d\":true}}");
  EXPECT_EQ(to_json(parse_json("# a\n[1, # b\n 2, // c\n # d\n] # e", ""), -1), "[1,2]");
}

TEST(Json, TakesWhatPyTorchWrites) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  EXPECT_TRUE(parse_json("[inf, -inf, Infinity]", "") == Value::Array({infinity, -infinity, infinity}));
  EXPECT_TRUE(std::isnan(parse_json("-nan", "").as_number()));
  EXPECT_EQ(parse_json("\"C:\\Users\\\\x\t\x01\n# inf\"", "").as_string(), "C:\\Users\\x\t\x01\n# inf");
}

TEST(Json, KeepsEveryDigit) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 2000; ++i) {
    const auto number = std::bit_cast<double>(random());
    if (std::isfinite(number)) ASSERT_EQ(parse_json(to_json(number), "").as_number(), number);
  }
  EXPECT_EQ(parse_json("9223372036854775807", "").as_count(), std::numeric_limits<Count>::max());
  EXPECT_EQ(parse_json("18446744073709551616", "").as_number(), 0x1p64);
}

TEST(Json, IsWrittenAsEarlierReleasesWroteIt) {
  EXPECT_EQ(to_json(Value::Array({0.0, 1e-4, 1e-5, 0.1, 1e14, 1e15, 1.5e300}), -1),
            "[0.0,0.0001,1e-05,0.1,100000000000000.0,1e+15,1.5e+300]");
  EXPECT_EQ(to_json(Value::object({{"a", Value::Array({1, Value::object()})}, {"b\xE9/", Value::Array()}})),
            "{\n  \"a\": [\n    1,\n    {}\n  ],\n  \"b\uFFFD/\": []\n}");
}

TEST(Json, NamesTheLineAndTheCause) {
  EXPECT_REFUSED(parse_json("{\n\"a\": [1,\n", "f"), "f: line 3: the JSON is cut short");
  EXPECT_REFUSED(parse_json("{\"a\": bf16}", "f"), "text needs double quotes");
  EXPECT_REFUSED(parse_json("{\"a\": 1, \"a\": 2}", "f"), "gives \"a\" two different values");
  EXPECT_REFUSED(parse_json("[1]\n[2]", "f"), "line 2: expected the end");
  EXPECT_REFUSED(parse_json("/* a\nb */ [\"c\nd\", fp16]", "f"), "f: line 3: fp16 is not a number");
  EXPECT_REFUSED(parse_json("[4M]", "f"), "4M is not a number, true, false or null; text needs double quotes");
  EXPECT_REFUSED(parse_json("{\"a\": 1\n\"b\": 2}", "f"), "line 2: expected a comma or }, but found \"");
  EXPECT_REFUSED(parse_json("{'a': 1}", "f"), "expected a key in double quotes, but found '");
  EXPECT_REFUSED(parse_json("[\"a\\", "f"), "cut short: it ends where the end of a string should follow");
  EXPECT_REFUSED(parse_json("[1e999]", "f"), "the number 1e999 is out of range");
  EXPECT_REFUSED(parse_json(std::string_view("[1]\0[2]", 7), "f"),
                 "expected the end of the file, but found the byte 0x00");
  EXPECT_REFUSED(parse_json(std::string(100'000, '['), "f"), "limit of 128");
}

TEST(Json, ReadsTokensAcrossThePiecesOfAStream) {
  const std::string document = R"({"key" : ["te\u00e9x\q\"t", -12.5, true, -inf], /* a */ "k": 7} # b)";
  for (std::size_t before = 0; before <= document.size(); ++before) {
    const std::string text = std::string((std::size_t{256} * 1024) - before, ' ') + document;
    EXPECT_TRUE(parse_json(text, "") == parse_json(document, "")) << before;
  }
}

TEST(Json, VisitsWhatIsAskedForAndSkipsTheRest) {
  Input input("{\"a\": {\"b\": [1]}, \"b\": [\n\"x\", {\"c\": 2}], \"c\": {\"d\": [3]}}", "f");
  std::string seen;
  Value::Object kept;
  const auto read_item = [&](const JsonNode& item) {
    seen += std::string(item.text()) + "@" + std::to_string(item.place().number) + " ";
  };
  read_json(input, [&](const JsonNode& root) {
    root.members([&](const JsonNode& member) {
      if (member.key() == "b") member.items(read_item, [&] { seen += "end"; });
      if (member.key() == "c") member.keep_in(kept);
    });
  });
  EXPECT_EQ(seen, "x@2 @2 end");
  EXPECT_EQ(to_json(kept, -1), R"({"c":{"d":[3]}})");
  const std::string deep(100'000, '[');
  Input skipped(deep, "f");
  EXPECT_REFUSED(read_json(skipped, [](const JsonNode&) {}), "limit of 128");
}

TEST(Yaml, NamesATabInTheIndentation) {
  EXPECT_REFUSED(parse_yaml("a:\n\tb: 1\n\tc: 2\n", "f"), "f: line 2: is indented with a tab");
  EXPECT_REFUSED(parse_yaml("x: 1\na:\n  b: 1\n\tc: 2\n", "f"), "f: line 4: is indented with a tab");
  EXPECT_REFUSED(parse_yaml("a:\n\t- 1\n\t- 2\n", "f"), "f: line 2: is indented with a tab");
  EXPECT_EQ(to_json(parse_yaml("a:\t1\nb: |\n  x\n  \ty\n", "f"), -1), R"({"a":1,"b":"x\n\ty\n"})");
}

TEST(Yaml, MergesAliasesAndKeepsQuotedText) {
  EXPECT_EQ(to_json(read_document(sample("yaml.yaml")).at("job"), -1),
            R"({"tp":4,"rates":[1e-05,3,null,true],"name":"007"})");
  EXPECT_EQ(to_yaml(Value::object({{"lr", 1e-5}})), "lr: 1.0e-05\n");
}

TEST(Yaml, RefusesBombsAndAmbiguity) {
  std::string bomb = "a0: &a0 [x]\n";
  for (int i = 1; i < 40; ++i)
    bomb += replace_all(replace_all("aN: &aN [*aM, *aM]\n", "N", std::to_string(i)), "M", std::to_string(i - 1));
  EXPECT_REFUSED(parse_yaml(bomb, "f"), "aliases expand");
  EXPECT_REFUSED(parse_yaml("a: &a [*a]", "f"), "refers to the value that holds it");
  EXPECT_REFUSED(parse_yaml("tp: 1\ntp: 2", "f"), "f: line 2");
  EXPECT_REFUSED(parse_yaml("a: 1\n---\nb: 2", "f"), "several YAML documents");
  EXPECT_REFUSED(parse_yaml(std::string(200, '[') + std::string(200, ']'), "f"), "limit of 128");
}

}  // namespace
}  // namespace tutti
