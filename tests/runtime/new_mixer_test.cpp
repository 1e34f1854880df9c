// A mixer that the library has never heard of. All that a stream does must work with it unchanged.
#include "model/plain_model.hpp"
#include "retain/state_file.hpp"
#include "runtime/growth.hpp"
#include "runtime/streams.hpp"

namespace retain::test {
namespace {

struct PastValues {
  Index width;
  Index tokens = 0;
  Floats rows = {};  ///< [at least `tokens`, width]

  std::size_t bytes() const { return rows.size() * sizeof(float); }
};

class MeanMemory final : public detail::MemoryOf<MeanMemory, PastValues> {
 public:
  explicit MeanMemory(PastValues past) : MemoryOf(std::move(past)) {}

  void reserve(Index tokens) override {
    held_.rows.resize(std::max(std::ssize(held_.rows), tokens * held_.width));
  }
  void undo(Index tokens) override { held_.tokens -= tokens; }
  void lend_undo(Index, std::uint64_t) override {}
  void reset() override { held_.tokens = 0; }
  void save(detail::StateWriter& file, const std::string& prefix, std::uint64_t) const override {
    file.add(prefix + "mean.values", {held_.tokens, held_.width},
             Floats(held_.rows.begin(), held_.rows.begin() + held_.tokens * held_.width));
  }
  void load(const detail::StateReader& file, const std::string& prefix,
            std::uint64_t position) override {
    held_.tokens = static_cast<Index>(position);
    std::ranges::copy(file.get<float>(prefix + "mean.values", {held_.tokens, held_.width}),
                      held_.rows.begin());
  }
};

/// out_t = (v_0 + … + v_t) / (t + 1). It keeps every v, and so grows.
class MeanMixer final : public detail::MixerOperator {
 public:
  explicit MeanMixer(Spec spec) : spec_(std::move(spec)) {}

  const Spec& spec() const override { return spec_; }
  const char* memory_name() const override { return "mean"; }
  std::unique_ptr<detail::MixerMemory> make_memory(
      Index, const std::optional<detail::Reach>&) const override {
    return std::make_unique<MeanMemory>(PastValues{width()});
  }
  void reserve(detail::Device&) const override {}
  void run(detail::Device&, const detail::Segments& segments, Index part,
           const detail::MixerRows& rows, Form) const override {
    segments.for_each([&](const detail::Segment& segment, Index first, Index count) {
      auto& past = segment.memory->held<PastValues>(part);
      for (Index row = first; row < first + count; ++row) {
        std::copy_n(rows.v.row(row), width(), &past.rows.at(past.tokens++ * width()));
        for (Index i = 0; i < width(); ++i) {
          float sum = 0;
          for (Index t = 0; t < past.tokens; ++t) sum += past.rows[t * width() + i];
          rows.out.row(row)[i] = sum / static_cast<float>(past.tokens);
        }
      }
    });
  }
  Index bytes_read(const std::optional<detail::Reach>&, Index tokens) const override {
    return tokens * bytes_per_token();
  }
  Index bytes_per_token() const override { return width() * Index{sizeof(float)}; }
  bool grows() const override { return true; }

 private:
  Index width() const { return spec_.shape.heads * spec_.shape.value_dim; }

  Spec spec_;
};

/// `options` are as for PlainModel. The last mixer of each layer makes way for a MeanMixer.
Model with_mean_mixers(const std::string& options) {
  detail::ModelData model = detail::data_of(PlainModel(options).model());
  for (detail::Layer& layer : model.layers) {
    detail::Mixer& last = layer.mixers.back();
    last.op = std::make_shared<MeanMixer>(last.op->spec());
  }
  return detail::make_model(std::move(model));
}

/// Alone, and beside attention whose own growth ends at the trained length.
std::vector<Model> mean_models() {
  const char* beside_attention = R"({"format_version": 4, "mixer": "attention", "side_mixers":
      [{"num_heads": 3, "key_dim": 4, "value_dim": 20}]})";
  return {with_mean_mixers("{}"), with_trained_length(with_mean_mixers(beside_attention), 30)};
}

TEST(NewMixer, RunsInTheForwardPass) {
  const PlainModel even_attention(R"({"format_version": 2, "mixer": "attention", "scale": 1e-20})");
  const Model model = with_mean_mixers("{}");
  const std::vector<Token> tokens = some_tokens(model, 40);
  Context context;
  EXPECT_LE(peak_error(logits_of(context, model, tokens), even_attention.logits(tokens)), 1e-5);
}

TEST(NewMixer, IsCutSavedForkedUndoneAndResetLikeAnyOther) {
  Context context;
  for (const Model& model : mean_models()) {
    const std::vector<Token> tokens = some_tokens(model, 90);
    Stream whole(model);
    whole.feed(context, tokens);

    Stream start(model);
    start.feed(context, std::span(tokens).first(37));
    Stream loaded(model, {.undo = 8});
    load_state(loaded, save_state(start));
    loaded.feed(context, some_tokens(model, 8, 5));
    loaded.undo(8);
    Stream fork = loaded;
    loaded.reset();
    fork.feed(context, std::span(tokens).subspan(37));
    EXPECT_TRUE(go_on_alike(context, fork, whole));
    EXPECT_TRUE(go_on_alike(context, loaded, Stream(model)));
  }
}

TEST(NewMixer, ThatGrowsIsHeldToTheTokenLimitAndToTheMemory) {
  EXPECT_EQ(detail::growth_per_token(detail::data_of(mean_models().front())), 2 * 4 * 9 * 4);
  Context context;
  for (const Model& model : mean_models()) {
    Stream stream(model, {.token_limit = 50});
    stream.feed(context, some_tokens(model, 50));
    EXPECT_TRUE(refuses([&] { stream.feed(context, some_tokens(model, 1)); }, "limit is 50"));
    EXPECT_TRUE(refuses([&] { Stream(model, {.token_limit = Index{1} << 39}); }, "MiB"));
  }
}

}  // namespace
}  // namespace retain::test
