#include "inputs/run_table.hpp"

#include "inputs/job_source.hpp"
#include "support/errors.hpp"
#include "support/scratch.hpp"

namespace tutti {
namespace {

using ::testing::ElementsAre;

TableRow only_row(const std::string& text) {
  const Scratch scratch;
  Warnings warnings;
  return read_run_table(scratch.file("runs", text), {{"model", "llama-3-8b"}, {"seq_len", "4096"}}, warnings).at(0);
}

Job job_of_row(const std::string& text) {
  Warnings warnings;
  return load_job(only_row(text).options, warnings);
}

TEST(RunTable, ReadsEachColumnByItsOptionsType) {
  EXPECT_EQ(job_of_row("gpus,global_batch\n16,\"1,024\"").global_batch, 1024);
  EXPECT_THAT(job_of_row("pp;stage_layers\n4;8,8,8,8").layout.stage_layers, ElementsAre(8, 8, 8, 8));
  EXPECT_THAT(job_of_row("pp;stage_layers\n2;17,15").layout.stage_layers, ElementsAre(17, 15));
  EXPECT_REFUSED(job_of_row("pp,stage_layers\n2,\"8,024\""), "stage_layers 8,024: takes a list");
  const TableRow row = only_row("id;oversubscription;step_time_s\n#1,5;1,5;2,125");
  EXPECT_EQ(row.id, "#1,5");
  EXPECT_EQ(row.options.text("oversubscription"), "1.5");
  EXPECT_EQ(row.options.text("step_time_s"), "2.125");
}

}  // namespace
}  // namespace tutti
