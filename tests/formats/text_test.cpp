#include <fcntl.h>
#include <unistd.h>

#include <random>

#include "base/text.hpp"
#include "formats/sample.hpp"
#include "io/csv.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "io/json_stream.hpp"
#include "io/shell/script.hpp"
#include "io/yaml.hpp"
#include "support/errors.hpp"
#include "support/scratch.hpp"
#include "traces/pytorch/pickle.hpp"

namespace tutti {
namespace {

using ::testing::ElementsAre;
using namespace std::string_literals;

std::string text_of_bytes(const std::string& bytes) { return Input(bytes, "f").text(); }

TEST(Input, UndoesHowAFileWasSaved) {
  EXPECT_EQ(read_text(sample("input-utf16.gz")), "gpus: 8 \U0001F600\n");
  EXPECT_EQ(text_of_bytes("\xEF\xBB\xBFx\r\ny\rz"), "x\ny\nz");
  EXPECT_EQ(text_of_bytes("\xFE\xFF\0x\0\xE9"s), "x\u00e9");
  EXPECT_EQ(text_of_bytes("8\u00a0GB"), "8 GB");
  EXPECT_EQ(text_of_bytes("w\0x\0y\0z\0"s), "wxyz");
}

TEST(Input, RefusesWhatIsCutOrNoText) {
  const std::string gzip_start = "\x1f\x8b\x08\0\0\0\0\0\0\x03"s;
  EXPECT_REFUSED(text_of_bytes(gzip_start), "f: the gzip data is cut short");
  EXPECT_REFUSED(text_of_bytes(gzip_start + "\xFF\xFF"), "f: the gzip data is damaged");
  EXPECT_REFUSED(text_of_bytes("\xFF\xFEx"), "cut short in the middle of a character");
  EXPECT_REFUSED(text_of_bytes("ab\0cdefgh"s), "binary data");
  EXPECT_REFUSED(read_text("data"), "data: is a folder");
}

TEST(Input, RefusesAGzipBomb) {
  // After its code tables, each zero byte of this deflate block stands for four runs of 258 zeros.
  const std::string start = "\x1f\x8b\x08\0\0\0\0\0\0\x03\xec\xc1\x01\x01\0\0\0\x80\x90\xfe\xaf\xee\x08\x0a"s;
  const std::string bomb = start + std::string(100'000, '\0');
  EXPECT_REFUSED(Input(bomb, "f").bytes(), "expands to more than 500 times");
}

TEST(Output, IsAppendedToTheFileBehindADescriptor) {
  const Scratch scratch;
  const std::string log = scratch.file("log", "earlier\n");
  const int file = ::open(log.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  write_atomically("/dev/fd/" + std::to_string(file), "result\n");
  ::close(file);
  EXPECT_EQ(read_text(log), "earlier\nresult\n");
}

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
  const Value document = read_document(sample("json.json"));
  EXPECT_EQ(to_json(document, -1),
            "{\"a\":[1,-2500.0,\"\u00e9\U0001F600\\n\",null,null],\"b\":{\"c\":\"4M\",\"d\":true}}");
  EXPECT_EQ(document.at("b").at("c").as_count(), 4'000'000);
}

TEST(Json, NamesTheLineAndTheCause) {
  EXPECT_REFUSED(parse_json("{\n\"a\": [1,\n", "f"), "f: line 3: the JSON is cut short");
  EXPECT_REFUSED(parse_json("{\"a\": bf16}", "f"), "text needs double quotes");
  EXPECT_REFUSED(parse_json("{\"a\": 1, \"a\": 2}", "f"), "gives \"a\" two different values");
  EXPECT_REFUSED(parse_json("[1]\n[2]", "f"), "line 2: expected the end");
  EXPECT_REFUSED(parse_json(std::string(100'000, '['), "f"), "limit of 128");
}

TEST(Json, ReadsTokensAcrossThePiecesOfAStream) {
  const std::string document = R"({"key" : ["te\u00e9xt", -12.5, true], "k": 7})";
  for (std::size_t before = 0; before <= document.size(); ++before) {
    const std::string text = std::string((std::size_t{256} * 1024) - before, ' ') + document;
    Input input(text, "");
    EXPECT_TRUE(JsonStream(input).value() == parse_json(document, "")) << before;
  }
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

CsvTable table_of(std::string_view text) {
  static constexpr std::string_view known[] = {"model", "gpus"};
  return parse_csv(text, "f", known);
}

TEST(Csv, ReadsASpreadsheetsTable) {
  const CsvTable table = table_of(read_text(sample("csv.csv")));
  EXPECT_THAT(table.columns, ElementsAre("model", "gpus", "step_time_s"));
  ASSERT_EQ(table.rows.size(), 2);
  EXPECT_THAT(table.rows[0].cells, ElementsAre("llama-3-8b", "8", "1.5"));
  EXPECT_THAT(table.rows[1].cells, ElementsAre("a;\"b\"", "1e3", "1234.5"));
  EXPECT_EQ(table.rows[1].line, 5);
  EXPECT_THAT(table_of("gpus\tx\n# note\n\t\n1,024\t0,5").rows.at(0).cells, ElementsAre("1,024", "0.5"));
}

TEST(Csv, TellsThousandsFromDecimalsByTheOtherCells) {
  const auto cells = [](const std::string& row) { return table_of("gpus;x\n" + row).rows.at(0).cells; };
  EXPECT_THAT(cells("32.000;1,5"), ElementsAre("32000", "1.5"));
  EXPECT_THAT(cells("32.000;1.5"), ElementsAre("32.000", "1.5"));
  EXPECT_THAT(cells("4.194.304;a"), ElementsAre("4194304", "a"));
  EXPECT_REFUSED(cells("32.000;a"), "f: line 2: the point in 32.000 may mark decimals or thousands");
  EXPECT_THAT(table_of("gpus\tx\n8\t1.250").rows.at(0).cells, ElementsAre("8", "1.250"));
}

TEST(Csv, NamesTheLineAndTheCause) {
  EXPECT_REFUSED(table_of("model,gpus\na,1,5"), "f: line 2: the row has 3 cells");
  EXPECT_REFUSED(table_of("model,gpus\n\n\"a,1"), "f: line 3: a quote");
  EXPECT_REFUSED(table_of("gpus,GPUs"), "appears twice");
  EXPECT_REFUSED(table_of("a,b\n1,2"), "no row names the columns");
}

/// A line for each command, with ? after each word that is not known.
std::vector<std::string> commands_of(std::string_view script) {
  std::vector<std::string> lines;
  for (const std::vector<ShellWord>& command : parse_shell_script(script, "f")) {
    std::vector<std::string> words;
    words.reserve(command.size());
    for (const ShellWord& word : command) words.push_back(word.text + (word.known ? "" : "?"));
    lines.push_back(join(words, " "));
  }
  return lines;
}

TEST(Shell, FollowsALaunchScript) {
  EXPECT_THAT(
      commands_of(read_text(sample("shell.sh"))),
      ElementsAre("cat", "srun bash",
                  "torchrun --nnodes 4 train.py --num-layers 32 --num-attention-heads 16 --swiglu "
                  "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 4 --use-flash-attn? --name $(...)?"));
}

TEST(Shell, ReadsBareFlags) {
  EXPECT_THAT(commands_of("--a 1 \\ \n --b '2 3'\n--c=4 # d\n"), ElementsAre("--a 1 --b 2 3", "--c=4"));
}

TEST(Shell, TakesSlurmsCountsFromTheScript) {
  EXPECT_THAT(commands_of("#SBATCH -N4\n#SBATCH --ntasks-per-node=8\nrun $SLURM_NNODES $SLURM_NTASKS $SLURM_NODEID"),
              ElementsAre("run 4 32 $SLURM_NODEID?"));
  EXPECT_THAT(commands_of("#SBATCH -N 2 -n16 --comment='use -n 1' # -n 3\nrun $SLURM_NTASKS"), ElementsAre("run 16"));
  EXPECT_THAT(commands_of("#SBATCH --nodes 4\nrun $SLURM_NTASKS"), ElementsAre("run 4"));
}

TEST(Shell, NeverGuessesAValue) {
  EXPECT_THAT(commands_of("A=1; if grep x y; then A=2; fi; run $A $HOME $((B + 1)) $((1 / 0))"),
              ElementsAre("grep x y", "run 2? $HOME? $((...))? $((...))?"));
  EXPECT_THAT(commands_of("for T in 2 4; do run $T; done"), ElementsAre("run $T?"));
}

TEST(Shell, AssignmentsLastAsLongAsInBash) {
  const auto value_after = [](const std::string& text) { return commands_of("A=1\n" + text + "\nrun $A").back(); };
  for (const std::string ended :
       {"A=2 cmd", "A+=2 B=3 cmd", "A=2 eval :", "(A=2)", "(unset A)", "(if x; then A=2; fi)", "A=2 | cat",
        "cat |\n read A", "{ A=2; } 2>&1 | tee log", "A=2 && cmd &", "bash -c 'A=2'", "(: ${B:=2}); A=${B:-1}"}) {
    EXPECT_EQ(value_after(ended), "run 1") << ended;
  }
  for (const std::string kept : {"A=2 B=3", "A=2 >log", "E=; A=2 $E", "{ A=2; } &>log", "eval A=2", "B=3 eval A=2",
                                 "B=3 export A=2", "A=2 || cmd", "A=2; cmd &"}) {
    EXPECT_EQ(value_after(kept), "run 2") << kept;
  }
  EXPECT_THAT(commands_of("A=1; A=2 run $A; A=3 B=$A eval 'run $A $B'; (A=4; run $A)"),
              ElementsAre("run 1", "run 3 3", "run 4"));
  EXPECT_THAT(commands_of("A=1; cmd && unset A; run ${A:-2}").back(), ::testing::EndsWith("?"));
}

TEST(Shell, RefusesWhatIsCutOrEndless) {
  EXPECT_REFUSED(commands_of("a\nb \"c\nd"), "f: line 2: a \" is opened");
  EXPECT_REFUSED(commands_of("if a; then\nb"), "f: line 1: this if lacks its fi");
  EXPECT_REFUSED(commands_of("A='eval $A'; eval $A"), "limit of 128");
  std::string doubling = "A=aaaaaaaa\n";
  for (int i = 0; i < 60; ++i) doubling += "A=$A$A\n";
  EXPECT_REFUSED(commands_of(doubling), "expands to more than");
}

TEST(Pickle, ReadsDataAndRunsNothing) {
  EXPECT_EQ(to_json(parse_pickle("\x80\x02]q\0(J\xFE\xFF\xFF\xFFG\x3F\xF8\0\0\0\0\0\0N\x85"s + "e.", "", ""), -1),
            "[-2,1.5,[null]]");
  EXPECT_REFUSED(parse_pickle("\x80\x02"s + "cmath\nsqrt\n.", "f", ""),
                 "f: byte 2: the pickle holds the instruction 0x63");
  EXPECT_REFUSED(parse_pickle("\x80\x02]q\0h\0a."s, "f", ""), "nested deeper");
  EXPECT_REFUSED(parse_pickle("\x80\x02X\xFF\xFF\xFF\x7F", "f", ""), "cut short");
}

}  // namespace
}  // namespace tutti
