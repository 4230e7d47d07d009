#include "formats/job_source.hpp"

#include <unistd.h>

#include <array>

#include "formats/run_table.hpp"
#include "formats/sample.hpp"
#include "support/errors.hpp"
#include "support/scratch.hpp"

namespace tutti {
namespace {

Job job_in(const std::string& path, Warnings& warnings) { return load_job({{"from_file", path}}, warnings); }

Job job_in(const std::string& path) {
  Warnings warnings;
  return job_in(path, warnings);
}

TEST(JobSource, ReadsAPipe) {
  constexpr std::string_view text = "/* a comment */ {\"model\": \"gpt2\", \"seq_len\": 64}";
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  ASSERT_EQ(::write(ends[1], text.data(), text.size()), std::ssize(text));
  ::close(ends[1]);
  EXPECT_EQ(job_in("/dev/fd/" + std::to_string(ends[0])).seq_len, 64);
  ::close(ends[0]);
}

TEST(JobSource, GoesByTheFormatThatAFileStates) {
  const Scratch scratch;
  EXPECT_REFUSED(job_in(scratch.file("a", "format: tutti-job\nversion: 1\nbf16: true\n")), "bf16: not an option");
  EXPECT_REFUSED(job_in(scratch.file("b", "Format: tutti-job\nVersion: 2\n")), "use a newer tutti");
}

TEST(JobSource, RefusesAFileOfCalls) {
  for (const char* name : {"aicb.csv", "simai.txt", "param/0.json", "kineto-nccl.json"})
    EXPECT_REFUSED(job_in(sample(name)), "is no job, but a file of calls") << name;
}

TEST(JobSource, PassesOverFoldersNamedLikeItsPresets) {
  const Scratch scratch;
  std::filesystem::create_directory(scratch.path("gpt2"));
  std::filesystem::create_directory(scratch.path("h100"));
  const std::string path = scratch.file("job.yaml", "model: gpt2\ncluster: h100\nseq_len: 64\n");
  Warnings warnings;
  EXPECT_EQ(with_job_source({{"from_file", path}}, warnings).text("cluster"), "h100");
  EXPECT_EQ(job_in(path).model.layers, 12);
  scratch.file("gpt2/config.json", R"({"model_type": "gpt2", "n_layer": 3})");
  EXPECT_EQ(job_in(path).model.layers, 3);
}

TEST(JobSource, WarnsOfAFileThatAScriptSources) {
  Warnings warnings;
  job_in(Scratch().file("train.sh",
                        "source venv/bin/activate\n. sizes.sh\ntorchrun --nproc-per-node 2 pretrain_gpt.py "
                        "--num-layers ${LAYERS:-2} --hidden-size 64 --num-attention-heads 2 --seq-length 8 "
                        "--vocab-size 128 --max-position-embeddings 8"),
         warnings);
  EXPECT_THAT(warnings.messages(), ::testing::ElementsAre(::testing::HasSubstr("line 2: sizes.sh is not read")));
}

TEST(RunTable, GivesARowTheJobThatItsFlagsWould) {
  Warnings warnings;
  const std::vector<TableRow> rows = read_run_table(
      Scratch().file("runs.csv", "layers,hidden,heads,ffn,vocab,seq_len,set\n2,64,2,128,256,8,swiglu=false\n"), {},
      warnings);
  const Options flags{{"layers", "2"},  {"hidden", "64"}, {"heads", "2"},        {"ffn", "128"},
                      {"vocab", "256"}, {"seq_len", "8"}, {"gated_mlp", "false"}};
  EXPECT_EQ(workload_of_row(rows.at(0), warnings).facts.parameters, load_workload(flags, warnings).facts.parameters);
}

}  // namespace
}  // namespace tutti
