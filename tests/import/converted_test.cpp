#include <cmath>
#include <functional>

#include "base/names.hpp"
#include "import/convert.hpp"
#include "import/converted.hpp"
#include "import/load.hpp"
#include "retain/tokenizer.hpp"
#include "support/logits.hpp"

namespace retain::test {
namespace {

using detail::data_of;
using detail::MatrixRole;

/// Rounding the inputs of each product to eight bits moves the logits by about 1%.
constexpr double kQuantizedTolerance = 3e-2;
const std::string kMatrix = "layers.0.ffn.down.weight";

fs::path kept(const std::string& name) {
  return test_data() / "converted/version_1" / (name + ".safetensors");
}

void convert(const fs::path& source, WeightType weights, const fs::path& path, int threads = 1) {
  Context context({.threads = threads});
  retain::convert(context, Model::load(source), path,
                  {.weights = weights, .keeps_tokenizer = false, .calibrates = false});
}

Floats few_logits(const Model& model) {
  Context context;
  return logits_of(context, model, std::vector<Token>{1, 5, 9, 2, 6, 5, 3, 5});
}

std::vector<double> widened(const Floats& values) { return {values.begin(), values.end()}; }

testing::AssertionResult refuses_changed(const std::function<void(TensorFile&)>& change,
                                         const std::string& part) {
  const ScratchFolder folder;
  TensorFile file = TensorFile::load(kept("q4"));
  file.tensors.erase("checksum");
  change(file);
  write_tensors(file, folder / "file");
  return refuses([&] { Model::load(folder / "file"); }, part);
}

using KeptModel = PathTest;
RETAIN_ON_EVERY_PATH(KeptModel);

TEST_P(KeptModel, OfEachPackingGivesPyTorchsLogits) {
  const std::vector<Token> ids = input_ids(kept("logits"));
  for (const std::string name : {"q8", "q4"}) {
    const std::vector<double> expected = TensorFile::load(kept("logits")).at(name).doubles();
    const Model model = Model::load(kept(name));
    EXPECT_LE(peak_error(logits_of(context, model, ids), expected), kQuantizedTolerance);
    const Model wide = retain::convert(context, model, WeightType::f32);
    EXPECT_LE(peak_error(logits_of(context, wide, ids), expected), kLogitTolerance);
    EXPECT_EQ(Tokenizer::load(kept(name)).encode("Permission is granted, café."), ids);
  }
}

TEST_P(KeptModel, GivesTheSameBitsHoweverItIsFed) {
  const std::vector<Token> ids = input_ids(kept("logits"));
  Context threaded = make_context(3);
  for (const std::string name : {"q8", "q4"}) {
    const Model model = Model::load(kept(name));
    Stream stream(model);
    Floats singly;
    for (const Token& id : ids) {
      std::ranges::copy(stream.feed(context, {&id, 1}), std::back_inserter(singly));
    }
    EXPECT_TRUE(same_bits(singly, logits_of(threaded, model, ids)));
  }
}

TEST(GoldenConversion, EveryCheckpointConvertsToEveryType) {
  const ScratchFolder folder;
  int count = 0;
  for (const fs::path& source : fs::directory_iterator(golden() / "models")) {
    SCOPED_TRACE(source);
    ++count;
    const Floats original = few_logits(Model::load(source));
    convert(source, WeightType::f32, folder / "f32");
    EXPECT_TRUE(same_bits(few_logits(Model::load(folder / "f32")), original));
    // Random weights amplify errors, so these only tell a rounded model from another one.
    for (const auto& [weights, tolerance] :
         {std::pair{WeightType::bf16, 0.1}, {WeightType::q8, 0.2}, {WeightType::q4, 0.7}}) {
      convert(source, weights, folder / "small");
      EXPECT_LE(relative_error(few_logits(Model::load(folder / "small")), widened(original)),
                tolerance);
    }
  }
  EXPECT_GT(count, 0);
}

TEST(Converted, IsTheSameOnAnyThreadsAndWhenConvertedAgain) {
  const ScratchFolder folder;
  for (const auto& [name, weights] : detail::kWeightTypes) {
    convert(bundled_model(), weights, folder / "once");
    convert(bundled_model(), weights, folder / "threaded", 3);
    convert(folder / "once", weights, folder / "twice");
    EXPECT_TRUE(read_file(folder / "threaded") == read_file(folder / "once")) << name;
    EXPECT_TRUE(read_file(folder / "twice") == read_file(folder / "once")) << name;
  }
}

TEST(Converted, AMatrixOfSeveralPiecesIsAsIfConvertedWhole) {
  constexpr Index kVocabulary = 8201;
  const ScratchFolder folder;
  folder.copy_model(bundled_model(), {{"vocab_size", kVocabulary}});
  TensorFile file = TensorFile::load(bundled_model() / "model.safetensors");
  file.tensors["embedding.weight"] =
      make_tensor("", {kVocabulary, 128}, normal(kVocabulary * 128, 1));
  write_tensors(file, folder / "model.safetensors");
  convert(folder.path(), WeightType::q4, folder / "q4");

  Context context;
  const Model whole = retain::convert(context, Model::load(folder.path()), WeightType::q4);
  EXPECT_TRUE(same_bits(few_logits(Model::load(folder / "q4")), few_logits(whole)));
  EXPECT_EQ(TensorFile::load(folder / "q4").at("embedding.weight").size() * 8, 8224 * 128 * 4.5);
}

TEST(Converted, MatricesAreReadInPlaceAndOnlyASmallHeadIsSpared) {
  const ScratchFolder folder;
  convert(bundled_model(), WeightType::q4, folder / "q4");
  const Model model = detail::load_model(folder / "q4", 0);
  for (const auto& [name, role, tensor] : data_of(model).matrices) {
    EXPECT_TRUE(tensor.is_mapped) << name;
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(tensor.bytes.data()) % 64, 0U) << name;
    EXPECT_EQ(tensor.bytes.size() * 8, tensor.size() * (role == MatrixRole::layer ? 4.5 : 8.5));
  }
  EXPECT_EQ(model.info().parameters, Model::load(bundled_model()).info().parameters);
  EXPECT_EQ(matrix_type(WeightType::q4, MatrixRole::head, {32000, 2048}), "q4_32x32");
}

TEST(Converted, HoldsTheSameTokenizerWithoutItsSpacing) {
  const ScratchFolder folder;
  auto tokenizer = nlohmann::json::parse(read_file(bundled_model() / "tokenizer.json"));
  tokenizer["version"] = R"( \" " \\ \)";
  write_file(folder.copy_model(bundled_model()) / "tokenizer.json", tokenizer.dump(2));
  Context context;
  retain::convert(context, Model::load(folder.path()), folder / "file", {WeightType::bf16});
  EXPECT_TRUE(TensorFile::load(folder / "file").at("tokenizer/tokenizer.json").bytes ==
              tokenizer.dump());
}

TEST(Converted, OpensWhenAnotherWriterHasLeftItUnaligned) {
  const ScratchFolder folder;
  TensorFile file = TensorFile::load(kept("q4"));
  file.tensors.erase("checksum");
  write_tensors(file, folder / "file");
  EXPECT_TRUE(
      same_bits(few_logits(Model::load(folder / "file")), few_logits(Model::load(kept("q4")))));
}

TEST(Converted, HasAChecksumOfEveryByteThatIsNoPartOfTheFingerprint) {
  const ScratchFolder folder;
  const auto verify = [&] { Model::load(folder / "file"); };
  for (const std::string name : {"q8", "q4"}) {
    const std::string whole = read_file(kept(name));
    write_file(folder / "file", whole);
    verify();
    for (const std::size_t place :
         {whole.find("hidden_size"), whole.size() / 2, whole.size() - 9, whole.size() - 1}) {
      std::string altered = whole;
      altered[place] ^= 1;
      write_file(folder / "file", altered);
      EXPECT_TRUE(refuses(verify, "checksum does not match")) << place;
    }
    TensorFile file = TensorFile::load(kept(name));
    file.tensors.erase("checksum");
    write_tensors(file, folder / "file");
    EXPECT_EQ(Model::load(folder / "file").fingerprint(), Model::load(kept(name)).fingerprint());
  }
}

TEST(Converted, StandsForTheDirectoryWhoseWeightsItIs) {
  const ScratchFolder folder;
  fs::copy(kept("q4"), folder / "model.safetensors");
  EXPECT_TRUE(
      same_bits(few_logits(Model::load(folder.path())), few_logits(Model::load(kept("q4")))));
  EXPECT_EQ(Tokenizer::load(folder.path()).vocabulary(), Tokenizer::load(kept("q4")).vocabulary());
}

TEST(Converted, AWeightThatIsNotFiniteIsNamedAndTheEarlierFileStays) {
  const ScratchFolder folder;
  convert(kept("q8"), WeightType::f32, folder / "f32");
  write_file(folder / "out", "earlier");
  for (const float bad : {NAN, -INFINITY, 3.4e38F}) {
    TensorFile file = TensorFile::load(folder / "f32");
    file.tensors.erase("checksum");
    Floats values = file.at(kMatrix).floats();
    values[3 * 50 + 7] = bad;
    file.tensors[kMatrix] = make_tensor("", {40, 50}, values);
    write_tensors(file, folder / "bad");
    const auto quantize = [&] { convert(folder / "bad", WeightType::q4, folder / "out"); };
    EXPECT_TRUE(refuses(quantize, kMatrix + " holds"));
    EXPECT_TRUE(refuses(quantize, "at [3, 7]"));
    EXPECT_EQ(read_file(folder / "out"), "earlier");
    convert(folder / "bad", WeightType::f32, folder / "copy");
    EXPECT_TRUE(same_bits(TensorFile::load(folder / "copy").at(kMatrix).floats(), values));
  }
}

TEST(Converted, WhatThisReleaseDoesNotKnowIsRefusedByName) {
  const auto refuses_value = [](const std::string& key, const char* value, const char* part) {
    return refuses_changed([&](TensorFile& file) { file.metadata[key] = value; }, part);
  };
  EXPECT_TRUE(refuses_value("format_version", "2", "format_version '2'"));
  EXPECT_TRUE(refuses_value("format_version", "1.5", "format_version '1.5'"));
  EXPECT_TRUE(refuses_value("format_version", "", "format_version ''"));
  EXPECT_TRUE(refuses_value("format", "pt", "config.json"));
  EXPECT_TRUE(refuses_value("packing/" + kMatrix, "q3_64x64", "packing 'q3_64x64'"));
  EXPECT_TRUE(refuses_value("packing/" + kMatrix, "q8_32x32", "must be [2, 2, 1088]"));
  EXPECT_TRUE(refuses_value("packing/absent", "q8_32x32", "no tensor absent"));
  EXPECT_TRUE(refuses_value("packing/final_norm.weight", "q8_32x32", "must be U8"));
  EXPECT_TRUE(refuses_value("config", "{", "not valid JSON"));
}

TEST(Converted, WhatIsMissingOrLeftOverIsRefusedByName) {
  EXPECT_TRUE(refuses_changed([](TensorFile& f) { f.metadata.erase("config"); }, "no config"));
  EXPECT_TRUE(
      refuses_changed([](TensorFile& f) { f.metadata.erase("packing/" + kMatrix); }, kMatrix));
  EXPECT_TRUE(refuses_changed([](TensorFile& f) { f.tensors.erase(kMatrix); }, kMatrix));
  EXPECT_TRUE(refuses_changed([](TensorFile& f) { f.tensors["x"] = f.at(kMatrix); }, "tensor x"));
  const ScratchFolder folder;
  const std::string whole = read_file(kept("q4"));
  write_file(folder / "cut", whole.substr(0, whole.size() - 1));
  EXPECT_TRUE(refuses([&] { Model::load(folder / "cut"); }, "cut short"));
}

}  // namespace
}  // namespace retain::test
