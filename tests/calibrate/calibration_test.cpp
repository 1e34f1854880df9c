#include <gmock/gmock.h>

#include <cmath>

#include "calibrate/layers.hpp"
#include "calibrate/own_text.hpp"
#include "retain/convert.hpp"
#include "support/logits.hpp"

namespace retain::test {
namespace {

using detail::data_of;
using detail::kPassageTokens;

class Calibrated : public testing::Test {
 protected:
  /// Leaves the file at `path`, and what convert said in `report`.
  Model converted(const Model& model, WeightType weights, bool calibrates = true) {
    report = convert(context, model, path,
                     {.weights = weights, .keeps_tokenizer = false, .calibrates = calibrates});
    return Model::load(path);
  }

  /// In our own dialect, after `change(name, index, value)` on each value.
  Model changed(const fs::path& source,
                const std::function<void(const std::string&, Index, float&)>& change) {
    converted(Model::load(source), WeightType::f32);
    TensorFile file = TensorFile::load(path);
    file.tensors.erase("checksum");
    for (auto& [name, tensor] : file.tensors) {
      if (tensor.type != "F32") continue;
      Floats values = tensor.floats();
      for (Index i = 0; i < std::ssize(values); ++i) change(name, i, values[i]);
      tensor = make_tensor("", tensor.dims, values);
    }
    write_tensors(file, folder / "changed");
    return Model::load(folder / "changed");
  }

  /// KL, from the definition.
  double divergence(const Model& exact, const Model& rounded, std::span<const Token> tokens) {
    const Floats p = logits_of(context, exact, tokens);
    const Floats q = logits_of(context, rounded, tokens);
    const Index vocabulary = exact.info().vocabulary;
    double sum = 0;
    for (Index first = 0; first < std::ssize(p); first += vocabulary) {
      double p_total = 0;
      double q_total = 0;
      double gap = 0;
      for (Index i = first; i < first + vocabulary; ++i) {
        p_total += std::exp(double{p[i]});
        q_total += std::exp(double{q[i]});
        gap += std::exp(double{p[i]}) * (p[i] - q[i]);
      }
      sum += gap / p_total + std::log(q_total / p_total);
    }
    return sum / static_cast<double>(tokens.size());
  }

  static std::vector<Token> counting(const Model& model, Index count) {
    std::vector<Token> tokens(count);
    for (Index i = 0; i < count; ++i) tokens[i] = (7 * i + 1) % model.info().vocabulary;
    return tokens;
  }

  Context context = Context({.threads = 1});
  ScratchFolder folder;
  fs::path path = folder / "converted";
  ConvertReport report;
};

std::vector<Token> licence() {
  const std::string text = read_file(bundled_model() / "../../LICENSE");
  return Tokenizer::load(bundled_model()).encode(text);
}

fs::path tiny_llama() { return test_data() / "golden/models/llama_biases_llama3"; }

TEST_F(Calibrated, LayerByLayerEveryDialectComputesWhatItDoesWhole) {
  for (const fs::path& source : fs::directory_iterator(golden() / "models")) {
    const Model model = Model::load(source);
    const detail::ModelData& data = data_of(model);
    detail::Tensors tensors;
    for (const auto& [name, tensor] : data.tensors) tensors[name] = tensor;
    for (const auto& [name, role, tensor] : data.matrices) tensors[name] = tensor;
    const std::vector<Token> tokens = counting(model, kPassageTokens);
    Floats rows = detail::look_up(data.matrices.front().tensor, tokens);
    for (Index layer = 0; layer < model.info().layers; ++layer) {
      run_layer(context, data.architecture, tensors, layer, rows);
    }
    Stream stream(model);
    const StreamItem item = {&stream, tokens};
    Floats hidden(rows.size());
    Stream::feed_batch(context, {&item, 1}, {.rows = OutputRows::every, .hidden = hidden});
    // Not to the bit, since each layer of retention folds its state at other positions.
    EXPECT_LE(peak_error(rows, std::vector<double>(hidden.begin(), hidden.end())), kLogitTolerance)
        << source;
  }
}

TEST_F(Calibrated, EveryDialectIsAboutAsNearAsWithPlainRoundingOrNearer) {
  for (const fs::path& source : fs::directory_iterator(golden() / "models")) {
    const Model model = Model::load(source);
    const std::vector<Token> tokens = counting(model, kPassageTokens);
    for (const WeightType weights : {WeightType::q8, WeightType::q4}) {
      const double plain = divergence(model, convert(context, model, weights), tokens);
      // Random weights have little to gain, and a wrong factor would cost a hundred times as much.
      EXPECT_LT(divergence(model, converted(model, weights), tokens), 2 * plain) << source;
      EXPECT_TRUE(report.divergence.has_value()) << source;
    }
  }
}

TEST_F(Calibrated, Q4OfATrainedModelIsNearerOnATextThatItNeverSaw) {
  const Model model = Model::load(bundled_model());
  const double plain = divergence(model, convert(context, model, WeightType::q4), licence());
  EXPECT_LT(divergence(model, converted(model, WeightType::q4), licence()), 0.8 * plain);
}

TEST_F(Calibrated, TheReportHasTheSizeAndTheDivergenceOnTheLastPassages) {
  const Model model = Model::load(tiny_llama());
  const Model rounded = converted(model, WeightType::q4);
  EXPECT_EQ(report.bytes, fs::file_size(path));
  ASSERT_EQ(report.held_out_tokens, 2 * kPassageTokens);
  const std::vector<Token> text =
      detail::write_passages(context, convert(context, model, WeightType::q4), 5, [](Index) {});
  const auto on_passage = [&](Index number) {
    return divergence(model, rounded,
                      std::span(text).subspan(number * kPassageTokens, kPassageTokens));
  };
  EXPECT_NEAR(report.divergence.value(), (on_passage(3) + on_passage(4)) / 2, 1e-5);
}

TEST_F(Calibrated, Q8LosesLittleToALoudChannel) {
  const Index width = Model::load(tiny_llama()).info().width;
  const Model model = changed(tiny_llama(), [&](const std::string& name, Index i, float& value) {
    if (!name.starts_with("layers.") || i % width != 3) return;
    if (name.ends_with("ffn_norm.weight")) value *= 64;
    if (name.ends_with("ffn.up.weight") || name.ends_with("ffn.gate.weight")) value /= 64;
  });
  const std::vector<Token> tokens = counting(model, kPassageTokens);
  const double plain = divergence(model, convert(context, model, WeightType::q8), tokens);
  EXPECT_LT(divergence(model, converted(model, WeightType::q8), tokens), 0.1 * plain);
}

TEST_F(Calibrated, AMatrixThatMattersMostGetsQ8AndKeepsItWhenConvertedAgain) {
  const Model model = changed(tiny_llama(), [](const std::string& name, Index, float& value) {
    // That leaves two matrices to matter, of which there is room for the smaller.
    for (const char* part : {".query.", ".down.", "1.mixer.output."}) {
      if (name.find(part) != std::string::npos) value = 0;
    }
  });
  const Model mixed = converted(model, WeightType::q4);
  const detail::Metadata metadata = TensorFile::load(path).metadata;
  EXPECT_EQ(metadata.at("packing/layers.0.mixer.value.weight"), "q8_32x32");
  EXPECT_EQ(metadata.at("packing/layers.0.mixer.output.weight"), "q4_32x32");
  const std::string once = read_file(path);
  for (const bool calibrates : {true, false}) {
    converted(mixed, WeightType::q4, calibrates);
    EXPECT_TRUE(read_file(path) == once);
  }
}

TEST_F(Calibrated, IsTheSameOnAnyThreadsAndTellsItsProgress) {
  const Model model = Model::load(tiny_llama());
  Context threaded({.threads = 3});
  for (const WeightType weights : {WeightType::q8, WeightType::q4}) {
    converted(model, weights);
    std::vector<double> shares;
    convert(threaded, model, folder / "threaded",
            {.weights = weights, .keeps_tokenizer = false, .on_calibration = [&](double share) {
               shares.push_back(share);
             }});
    EXPECT_TRUE(read_file(folder / "threaded") == read_file(path));
    EXPECT_TRUE(std::ranges::is_sorted(shares));
    EXPECT_EQ(shares.back(), 1);
  }
}

TEST_F(Calibrated, AModelThatRepeatsItselfStillSuitsOtherText) {
  // One large channel is in every token, and the head takes it for token 5.
  const Index width = Model::load(tiny_llama()).info().width;
  const Model model = changed(tiny_llama(), [&](const std::string& name, Index i, float& value) {
    if (name == "embedding.weight" && i % width == 0) value = 10;
    if (name == "final_norm.weight" && i == 0) value = 1;
    if (name == "head.weight" && i == 5 * width) value = 10;
  });
  const std::vector<Token> text = detail::write_passages(context, model, 1, [](Index) {});
  ASSERT_GT(std::ranges::count(text, 5), kPassageTokens * 9 / 10);
  const std::vector<Token> tokens = counting(model, kPassageTokens);
  const Floats exact = logits_of(context, model, tokens);
  const auto error = [&](const Model& rounded) {
    return relative_error(logits_of(context, rounded, tokens),
                          std::vector<double>(exact.begin(), exact.end()));
  };
  EXPECT_LT(error(converted(model, WeightType::q4)),
            1.5 * error(convert(context, model, WeightType::q4)));
}

TEST_F(Calibrated, AMaskChangesNoWeight) {
  const Model model = Model::load(tiny_llama());
  const auto fingerprint = converted(model, WeightType::q4).fingerprint();
  EXPECT_EQ(converted(model.with_mask(Mask::window, 16), WeightType::q4).fingerprint(),
            fingerprint);
}

TEST_F(Calibrated, SaysThatRoundedWeightsAreLeftAsTheyAre) {
  converted(convert(context, Model::load(tiny_llama()), WeightType::q4), WeightType::q4);
  EXPECT_THAT(report.why_plain, testing::HasSubstr("rounded already"));
}

TEST_F(Calibrated, AModelThatCannotWriteIsRoundedPlainlyAndABadWeightIsNamed) {
  const auto with_nan = [&](const std::string& tensor) {
    return changed(tiny_llama(), [&](const std::string& name, Index i, float& value) {
      if (name == tensor && i == 2) value = NAN;
    });
  };
  const Model model = with_nan("layers.0.ffn_norm.weight");
  converted(model, WeightType::q4, false);
  const std::string plain = read_file(path);
  converted(model, WeightType::q4);
  EXPECT_THAT(report.why_plain, testing::HasSubstr("NaN"));
  EXPECT_FALSE(report.divergence.has_value());
  EXPECT_TRUE(read_file(path) == plain);

  const Model bad = with_nan("layers.0.ffn.up.weight");
  EXPECT_TRUE(refuses([&] { converted(bad, WeightType::q8); }, "up.weight holds nan at [0, 2]"));
}

}  // namespace
}  // namespace retain::test
