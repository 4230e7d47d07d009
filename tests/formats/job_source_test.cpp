#include "inputs/job_source.hpp"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <map>

#include "formats/sample.hpp"
#include "inputs/job_export.hpp"
#include "inputs/run_table.hpp"
#include "support/errors.hpp"
#include "support/scratch.hpp"

namespace tutti {
namespace {

Job job_in(const std::string& path, Warnings& warnings) { return load_job({{"from_file", path}}, warnings); }

Job job_in(const std::string& path) {
  Warnings warnings;
  return job_in(path, warnings);
}

Model model_in(const std::string& path, Options given = {}) {
  Warnings warnings;
  given.set("from_file", path);
  return load_model(with_job_source(given, warnings), warnings);
}

Model model_listing(std::string_view types) {
  return model_in(Scratch().file("job.yaml", "hidden: 64\nheads: 4\nlayer_types: " + std::string(types)));
}

/// Points every variable that names the Hugging Face cache at a scratch folder, or unsets it.
class HubId : public ::testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME", "HOME"}) {
      const char* value = std::getenv(name);
      before_[name] = value != nullptr ? std::optional<std::string>(value) : std::nullopt;
      ::unsetenv(name);
    }
    point("HOME", "home");
  }
  void TearDown() override {
    for (const auto& [name, value] : before_)
      value ? ::setenv(name.c_str(), value->c_str(), 1) : ::unsetenv(name.c_str());
  }

  void point(const char* variable, const std::string& folder) const {
    ::setenv(variable, scratch_.path(folder).c_str(), 1);
  }
  void cache(const std::string& model_folder, int layers) const {
    scratch_.file(model_folder + "/refs/main", "0a1b\n");
    scratch_.file(model_folder + "/snapshots/0a1b/config.json",
                  R"({"model_type": "gpt2", "n_layer": )" + std::to_string(layers) + "}");
  }
  Model model_of(std::string_view id) { return load_model({{"model", id}}, warnings_); }

  Scratch scratch_;
  Warnings warnings_;
  std::map<std::string, std::optional<std::string>> before_;
};

TEST_F(HubId, FindsItsPreset) {
  const std::pair<std::string_view, std::string_view> ids[] = {
      {"meta-llama/Llama-3.1-8B-Instruct", "llama-3.1-8b"},
      {"meta-llama/Meta-Llama-3-70B", "llama-3-70b"},
      {"meta-llama/Llama-2-7b-chat-hf", "llama-2-7b"},
      {"meta-llama/Llama-4-Scout-17B-16E-Instruct", "llama-4-scout"},
      {"google/gemma-3-27b-it", "gemma-3-27b"},
      {"deepseek-ai/DeepSeek-V3-Base", "deepseek-v3"},
      {"mistralai/Mixtral-8x7B-Instruct-v0.1", "mixtral-8x7b"},
      {"mistralai/Mistral-7B-Instruct-v0.3", "mistral-7b-v0.3"},
      {"NousResearch/Meta-Llama-3-8B", "llama-3-8b"},
      {"unsloth/Qwen3-4B-Instruct-2507-unsloth-bnb-4bit", "qwen3-4b"},
      {"Qwen/Qwen2.5-14B-Instruct-GPTQ-Int4", "qwen2.5-14b"},
      {"Qwen2.5-7B-Instruct", "qwen2.5-7b"}};
  for (const auto& [id, preset] : ids) EXPECT_EQ(model_of(id).name, preset);
  EXPECT_THAT(warnings_.messages(), ::testing::IsEmpty());
  EXPECT_EQ(model_of("checkpoints/gpt2").name, "gpt2");
  EXPECT_THAT(warnings_.messages(), ::testing::ElementsAre(::testing::HasSubstr("is taken for the preset gpt2")));
}

TEST_F(HubId, GivesTheCommandThatDownloadsAnotherArchitecture) {
  for (const std::string id : {"mistralai/Mistral-Nemo-Instruct-2407", "mistralai/Mixtral-8x22B-Instruct-v0.1",
                               "Qwen/Qwen2.5-VL-7B-Instruct", "someone/model"}) {
    EXPECT_REFUSED(model_of(id), "hf download " + id + " config.json");
  }
  for (const char* path : {"./gpt2", "/gpt2", "a/b/gpt2", "models/gpt2.json"}) {
    EXPECT_REFUSED(model_of(path), "no such preset, file or folder") << path;
  }
}

TEST_F(HubId, PrefersTheCacheThatTheEnvironmentNames) {
  const std::string id = "openai-community/gpt2";
  const std::string folder = "/models--openai-community--gpt2";
  cache("home/.cache/huggingface/hub" + folder, 1);
  EXPECT_EQ(model_of(id).layers(), 1);
  EXPECT_EQ(model_of(id).name, id);
  cache("xdg/huggingface/hub" + folder, 2);
  point("XDG_CACHE_HOME", "xdg");
  EXPECT_EQ(model_of(id).layers(), 2);
  cache("hf/hub" + folder, 3);
  point("HF_HOME", "hf");
  EXPECT_EQ(model_of(id).layers(), 3);
  cache("hub" + folder, 4);
  point("HF_HUB_CACHE", "hub");
  EXPECT_EQ(model_of(id).layers(), 4);
  scratch_.file("hub" + folder + "/refs/main", "a-revision-without-its-config");
  EXPECT_EQ(model_of(id).layers(), 12);
}

TEST_F(HubId, YieldsToAFolderOfThatPath) {
  cache("home/.cache/huggingface/hub/models--openai-community--gpt2", 1);
  scratch_.file("openai-community/gpt2/config.json", R"({"model_type": "gpt2", "n_layer": 5})");
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(scratch_.path());
  EXPECT_EQ(model_of("openai-community/gpt2").layers(), 5);
  std::filesystem::current_path(before);
}

TEST(JobFile, ListsLayersAsMapsOrAsText) {
  const Model text = model_listing("'a: mamba mamba_heads=8 conv_bias=false; b: attention + mlp ffn=96'");
  EXPECT_EQ(text.layers(), 2);
  EXPECT_TRUE(same_architecture(text, model_listing(R"(
  a:
    - {mamba_heads: 8, kind: mamba, conv_bias: false}
  b:
    - kind: attention
    - kind: mlp
      ffn: 96)")));
  EXPECT_TRUE(
      same_architecture(text, model_listing("{a: mamba mamba_heads=8 conv_bias=0, b: [attention, mlp ffn=96]}")));
}

TEST(JobFile, NamesThePlaceOfAFaultInItsLayers) {
  EXPECT_REFUSED(model_listing("[mlp]"), "job.yaml: layer_types is a list, but must map each type's name");
  EXPECT_REFUSED(model_listing("{}"), "job.yaml: layer_types: lists no type");
  EXPECT_REFUSED(model_listing("{a: []}"), "job.yaml: layer_types: a is empty, but must list");
  EXPECT_REFUSED(model_listing("{a: {kind: mlp}}"), "a is an object, but must list");
  EXPECT_REFUSED(model_listing("{a: [mlp, 7]}"), "a: block 2 is 7, but must be a map");
  EXPECT_REFUSED(model_listing("{a: [{ffn: 8}]}"), "a: block 1 has no kind");
  EXPECT_REFUSED(model_listing("{a: [{mlp: {ffn: 8}}]}"), "mlp is an object, but a block has its kind and keys");
  EXPECT_REFUSED(model_listing("{a: [{kind: mlp, ffn: 8 + mlp}]}"), "ffn: '8 + mlp' must be one word");
  EXPECT_REFUSED(model_listing("{a: ['mlp; b: mlp']}"), "must not hold a ;");
  EXPECT_REFUSED(model_listing("{a: [{kind: mlp, ffn: 1.5}]}"), "job.yaml: layer_types: a: mlp ffn 1.5");
  EXPECT_REFUSED(model_listing("{a: [{kind: mpl}]}"), "job.yaml: layer_types: a: mpl: not a kind of block");
  EXPECT_REFUSED(model_listing("{a: [attention]}\nlayer_pattern: b"), "job.yaml: layer_pattern: b is not among");
}

TEST(JobFile, KeepsEveryPresetWithOrWithoutItsName) {
  const Scratch scratch;
  for (const std::string_view name : model_preset_names()) {
    Warnings warnings;
    Job job = load_job({{"model", name}, {"seq_len", "256"}}, warnings);
    EXPECT_EQ(model_in(scratch.file("job.yaml", export_job(job, "job", warnings))).name, name);
    job.model.name = "custom";
    EXPECT_TRUE(same_architecture(model_in(scratch.file("job.yaml", export_job(job, "job", warnings))), job.model))
        << name;
  }
}

TEST(JobFile, YieldsItsDepthToAnotherPattern) {
  const Scratch scratch;
  const std::string path =
      scratch.file("job.yaml", "hidden: 8\nlayers: 4\nlayer_types: {a: mlp}\nlayer_pattern: a*4\n");
  EXPECT_EQ(model_in(path, {{"layer_pattern", "a*3"}}).layers(), 3);
  EXPECT_EQ(model_in(path, {{"layer_types", "b: mlp"}}).layers(), 4);
}

TEST(JobFile, IsNamedWhenItsModelOverflows) {
  const Scratch scratch;
  EXPECT_REFUSED(model_in(scratch.file("big.yaml", "layers: 60000\nhidden: 16777216\nheads: 4\n")),
                 "big.yaml: hidden 16777216: a model of 60000 layers");
  Warnings warnings;
  const std::string config = scratch.file("big.json", R"({"model_type": "llama", "hidden_size": 16777216})");
  EXPECT_REFUSED(load_model({{"model", config}}, warnings), "big.json: a model of 32 layers");
}

TEST(JobExport, WarnsOfOrRefusesAModelThatTheConfigCannotDescribe) {
  Warnings warnings;
  const auto config_of = [&](std::string_view framework, std::string_view model) {
    return export_job(load_job({{"framework", framework}, {"model", model}, {"seq_len", "256"}}, warnings), "config",
                      warnings);
  };
  EXPECT_THAT(config_of("nanotron", "qwen2.5-7b"), ::testing::HasSubstr("attention_bias: true"));
  EXPECT_THAT(warnings.messages(), ::testing::IsEmpty());
  config_of("nanotron", "qwen3-8b");
  EXPECT_THAT(warnings.messages(), ::testing::Contains(::testing::HasSubstr("cannot hold qk_norm=true")));
  config_of("nanotron", "gemma-2-9b");
  EXPECT_THAT(warnings.messages(), ::testing::Contains(::testing::HasSubstr("head_dim=256")));
  EXPECT_THAT(config_of("fsdp2", "qwen3-8b"), ::testing::HasSubstr("flavor = \"8B\""));
  EXPECT_THAT(config_of("fsdp2", "mistral-7b"), ::testing::HasSubstr("FILL IN"));
  EXPECT_REFUSED(config_of("fsdp2", "qwen3.5-27b"), "it has linear_attention");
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
  EXPECT_REFUSED(job_in(scratch.file("b", "Format: tutti-job\nVersion: 3\n")), "use a newer tutti");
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
  EXPECT_EQ(job_in(path).model.layers(), 12);
  scratch.file("gpt2/config.json", R"({"model_type": "gpt2", "n_layer": 3})");
  EXPECT_EQ(job_in(path).model.layers(), 3);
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
  EXPECT_EQ(load_workload(rows.at(0).options, warnings).facts.parameters,
            load_workload(flags, warnings).facts.parameters);
}

TEST(JobSource, RefusesMoreKeysThanTheLimit) {
  std::string config = R"({"train_micro_batch_size_per_gpu": 8)";
  for (int key = 0; key < 4096; ++key) config += ", \"key" + std::to_string(key) + "\": 1";
  const Scratch scratch;
  Warnings warnings;
  EXPECT_REFUSED(with_job_source({{"from_file", scratch.file("ds", config + "}")}}, warnings),
                 "ds: key4095: is past the limit of 4096 keys");
}

TEST(JobSource, NamesATrainingLog) {
  Warnings warnings;
  EXPECT_REFUSED(with_job_source({{"from_file", "data/formats/training-log.txt"}}, warnings),
                 "is a training log without");
}

}  // namespace
}  // namespace tutti
