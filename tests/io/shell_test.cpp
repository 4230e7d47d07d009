#include "base/text.hpp"
#include "formats/sample.hpp"
#include "io/files.hpp"
#include "io/shell/script.hpp"
#include "support/errors.hpp"

namespace tutti {
namespace {

using ::testing::ElementsAre;

/// A line for each command, with ? after each word that is not known.
std::vector<std::string> commands_of(std::string_view script, const ScriptInput& input = {}) {
  std::vector<std::string> lines;
  for (const ShellCommand& listed : read_shell_script(script, "f", input).commands) {
    const std::vector<ShellWord>& command = listed.words;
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
  EXPECT_THAT(commands_of("A=(1 2); A[0]=5; run ${A[0]}"), ElementsAre("run $A?"));
}

TEST(Shell, AnInnerShellHasItsOwnArguments) {
  EXPECT_THAT(commands_of("set -- a; sh -c 'run \"$@\"' name b 'c d'; sh -c 'run $#'; run $1"),
              ElementsAre("sh", "run b c d", "sh", "run 0", "run a"));
}

TEST(Shell, ASubscriptMayHoldAnother) {
  EXPECT_THAT(commands_of("A=(a b c); run ${A[$((4 % ${#A[*]}))]}"), ElementsAre("run b"));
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

TEST(Shell, FollowsArguments) {
  const std::string loop = R"(for word in "$@"; do [[ $word == --a=* ]] || continue; A=${word#*=}; done; run ${A:-0})";
  EXPECT_THAT(commands_of(loop), ElementsAre("run 0"));
  EXPECT_THAT(commands_of(loop, {"--a=1 --a=2 x"}), ElementsAre("run 2"));
  const std::string shifts =
      "A=0; while [ $# -gt 0 ]; do case $1 in -a) A=$2; shift 2;; *) break;; esac; done; run $A $@";
  EXPECT_THAT(commands_of(shifts), ElementsAre("run 0"));
  EXPECT_THAT(commands_of(shifts, {"-a 1 -a 2 x -a 3"}), ElementsAre("run 2 x -a 3"));
  EXPECT_THAT(commands_of("run ${2%.*} $# ${3:-c} $3", {"a 'b.c.d'"}), ElementsAre("run b.c 2 c $3?"));
}

TEST(Shell, AnUnsetVariableIsEmptyButAMissingArgumentDecidesNothing) {
  const std::string choice = "if [ \"$X\" = 1 ]; then A=1; else A=2; fi; run $A";
  EXPECT_THAT(commands_of(choice), ElementsAre("run 2"));
  EXPECT_THAT(commands_of(choice, {.variables = {{"X", "1"}}}), ElementsAre("run 1"));
  EXPECT_THAT(commands_of("X=$1; " + choice), ElementsAre("run 2?"));
}

TEST(Shell, FunctionsRunWhenTheyAreCalled) {
  EXPECT_THAT(
      commands_of("A=1 B=1; f() { local A=$1; B=$A; [ $A = 2 ] && return; B=9; }; run $B; f 2; run $A $B; f 3; run $B"),
      ElementsAre("run 1", "run 1 2", "run 9"));
  EXPECT_THAT(commands_of("f() { cd x || return 1; A=2; cmd && return; B=3; }; f; run $A $B").back(), "run 2 3?");
  EXPECT_THAT(commands_of("function f { python a.py --b; }"), ElementsAre("python a.py --b"));
  EXPECT_REFUSED(commands_of("f() { f; f; }; f"), "limit of 128");
}

TEST(Shell, RefusesWhatIsCutOrEndless) {
  EXPECT_REFUSED(commands_of("a\nb \"c\nd"), "f: line 2: a \" is opened");
  EXPECT_REFUSED(commands_of("if a; then\nb"), "f: line 1: this if lacks its fi");
  EXPECT_REFUSED(commands_of("A='eval $A'; eval $A"), "limit of 128");
  std::string doubling = "A=aaaaaaaa\n";
  for (int i = 0; i < 60; ++i) doubling += "A=$A$A\n";
  EXPECT_REFUSED(commands_of(doubling), "expands to more than");
}

}  // namespace
}  // namespace tutti
