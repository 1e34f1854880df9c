#include "retain/resolution.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <numbers>
#include <numeric>

#include "backend/cpu/cpu_device.hpp"
#include "base/fail.hpp"
#include "base/files/machine_memory.hpp"
#include "base/strings/counts.hpp"
#include "check/case_file.hpp"
#include "check/decay_parts.hpp"
#include "model/forward.hpp"
#include "ops/spec.hpp"
#include "runtime/growth.hpp"

namespace retain::detail {
namespace {

using Complex = std::complex<double>;

/// A few seconds of multiply-adds. Past it, queries are sampled.
constexpr double kWorkBeforeSampling = 2e9;
constexpr double kMostTableEntries = 1e8;

/// For one head, the mean of q_m · conj(k_(m−n)) for each distance n and pair: [length, P]. It does
/// not depend on the encoding. With blocks, the mean is over the keys that queries see.
struct Correlation {
  std::vector<Complex> causal;
  std::vector<Complex> blockwise;
  std::vector<bool> is_seen;  ///< [length]: whether blocks let any query see that far
};

/// One head of all streams as complex pairs, [B, T, P].
std::vector<Complex> pairs_of(const Spec& spec, const Tensor& tensor, Index head) {
  const Index pairs = spec.shape.key_dim / 2;
  const Index split = split_pairs(spec);
  const Index head_bytes = tensor.dims[2] * tensor.dims[3] * element_bytes(tensor.type);
  std::vector<Complex> result;
  for (Index stream = 0; stream < tensor.dims[0]; ++stream) {
    Tensor part = tensor;
    part.dims = {tensor.dims[2], tensor.dims[3]};
    part.bytes = tensor.bytes.substr((stream * tensor.dims[1] + head) * head_bytes, head_bytes);
    const std::vector<double> values = part.doubles();
    for (const double* row = values.data(); row != values.data() + values.size();
         row += 2 * pairs) {
      for (Index i = 0; i < pairs; ++i) {
        result.emplace_back(row[channel_of(split, i, 0)], row[channel_of(split, i, 1)]);
      }
    }
  }
  require(std::ranges::all_of(result, [](Complex x) { return std::isfinite(std::norm(x)); }),
          tensor.label, " is not finite");
  return result;
}

Correlation correlate(const Case& inputs, Index head, const Resolution& request) {
  const Shape& shape = inputs.spec.shape;
  const Index pairs = shape.key_dim / 2;
  const std::vector<Complex> q = pairs_of(inputs.spec, inputs.q, head);
  const std::vector<Complex> k =
      pairs_of(inputs.spec, inputs.k, head * *shape.kv_heads / shape.heads);
  const std::vector<Complex> zeros(request.length * pairs);
  Correlation result = {zeros, zeros, std::vector<bool>(request.length)};
  for (Index n = 0; n < request.length; ++n) {
    Complex* all = &result.causal[n * pairs];
    Complex* seen = &result.blockwise[n * pairs];
    double count = 0;
    double seen_count = 0;
    for (Index stream = 0; stream < inputs.streams(); ++stream) {
      for (Index m = inputs.tokens() - 1; m >= n; m -= request.query_stride) {
        const bool sees = n - request.block <= m % request.block;
        const Complex* query = &q[(stream * inputs.tokens() + m) * pairs];
        const Complex* key = &k[(stream * inputs.tokens() + m - n) * pairs];
        Complex* sums = sees ? seen : all;
        // Written out, since std::complex's product stops to look for infinities.
        for (Index i = 0; i < pairs; ++i) {
          sums[i] += Complex(query[i].real() * key[i].real() + query[i].imag() * key[i].imag(),
                             query[i].imag() * key[i].real() - query[i].real() * key[i].imag());
        }
        count += 1;
        seen_count += sees ? 1 : 0;
      }
    }
    result.is_seen[n] = seen_count > 0;
    for (Index i = 0; i < pairs; ++i) {
      all[i] = (all[i] + seen[i]) / count;
      seen[i] /= std::max(1.0, seen_count);
    }
  }
  return result;
}

/// What an encoding does to a score.
struct Tables {
  Spec spec;
  std::vector<double> slopes;
};

bool is_fast(Angle theta, Index length) {
  return std::abs(theta.radians()) * real(length) > 2 * std::numbers::pi;
}

void add_head(Encoding& encoding, const Tables& tables, Index head,
              const Correlation& correlation) {
  const Spec& spec = tables.spec;
  const Index pairs = spec.shape.key_dim / 2;
  const Index length = std::ssize(encoding.scores);
  const double share = 1 / real(spec.shape.heads);
  for (Index n = 0; n < length; ++n) {
    const double bias = tables.slopes.empty() ? 0 : -share * tables.slopes[head] * real(n);
    encoding.scores[n] += bias;
    encoding.blockwise_scores[n] +=
        correlation.is_seen[n] ? bias : -std::numeric_limits<double>::infinity();
    for (Index i = 0; i < pairs; ++i) {
      const Angle theta = spec.theta[head * pairs + i];
      const Complex factor = share * *spec.scale *
                             std::polar(std::exp(log_power(spec.log_decay[head * pairs + i], n)),
                                        Angle{theta.units * n}.radians());
      const double term = (factor * correlation.causal[n * pairs + i]).real();
      encoding.scores[n] += term;
      (is_fast(theta, length) ? encoding.fast : encoding.slow)[n] += term;
      encoding.blockwise_scores[n] += (factor * correlation.blockwise[n * pairs + i]).real();
    }
  }
}

template <class CorrelationOf>
Resolution resolve_all(Resolution result, const Spec& xpos, const std::vector<double>& slopes,
                       const CorrelationOf& correlation_of) {
  result.key_dim = xpos.shape.key_dim;
  const Index pairs = xpos.shape.key_dim / 2;
  Spec rope = xpos;
  std::ranges::fill(rope.log_decay, 0);
  Spec unturned = rope;
  std::ranges::fill(unturned.theta, Angle{});
  const std::vector<Tables> tables = {{rope, {}}, {xpos, {}}, {unturned, slopes}};
  result.encodings = {{"rope", "RoPE"}, {"xpos", "xPos"}, {"alibi", "ALiBi"}};
  for (Encoding& encoding : result.encodings) {
    encoding.scores = encoding.fast = encoding.slow = encoding.blockwise_scores =
        std::vector<double>(result.length);
  }
  for (Index head = 0; head < xpos.shape.heads; ++head) {
    const Correlation& correlation = correlation_of(head);
    for (std::size_t i = 0; i < tables.size(); ++i) {
      add_head(result.encodings[i], tables[i], head, correlation);
    }
  }
  result.fast_pairs = std::count_if(xpos.theta.begin(), xpos.theta.begin() + pairs,
                                    [&](Angle theta) { return is_fast(theta, result.length); });
  return result;
}

void require_sizes(const Shape& shape, Index length, Index block) {
  require(length >= 2, "a resolution needs a length of at least 2, not ", length);
  require(block >= 1, "block must be at least 1, not ", block);
  require(real(length) * real(shape.heads * shape.key_dim / 2) <= kMostTableEntries,
          "length × heads × pairs must be at most ", static_cast<Index>(kMostTableEntries),
          ", not ", length, " × ", shape.heads, " × ", shape.key_dim / 2);
  // Four curves for each of three encodings, and three tables of pairs.
  const double bytes = 12 * sizeof(double) + 3 * real(shape.key_dim / 2) * sizeof(Complex);
  require_machine_memory(real(length) * bytes, concat(length, " distances"));
}

/// The mean scores of the case's own operator, at all distances. Those that its mask hides are −∞.
std::vector<double> own_scores(const Case& inputs) {
  const Index length = inputs.tokens();
  const AttentionOptions options = inputs.attention.value_or(AttentionOptions{});
  const bool has_blocks = options.mask == Mask::blockwise;
  const bool sees_all = options.mask == Mask::causal || length <= options.keep + options.block;
  const Index seen = sees_all ? length : (has_blocks ? 2 : 1) * options.block;
  const Resolution request = {std::min(length, seen), has_blocks ? options.block : length, 1};
  Encoding encoding;
  encoding.scores = encoding.fast = encoding.slow = encoding.blockwise_scores =
      std::vector<double>(request.length);
  const Tables tables = {inputs.spec, options.alibi_slopes};
  for (Index head = 0; head < inputs.spec.shape.heads; ++head) {
    add_head(encoding, tables, head, correlate(inputs, head, request));
  }
  std::vector<double> scores = has_blocks ? encoding.blockwise_scores : encoding.scores;
  scores.resize(length, -std::numeric_limits<double>::infinity());
  return scores;
}

/// A quarter, as in the paper: blocks of half the training length, on text of twice that length.
Index usual_block(Index length) { return std::max<Index>(1, length / 4); }

}  // namespace
}  // namespace retain::detail

namespace retain {

using namespace detail;

double attention_resolution(std::span<const double> scores) {
  const double largest = std::ranges::max(scores);
  double drops = 0;
  double total = 0;
  for (std::size_t n = 0; n < scores.size(); ++n) {
    const double weight = std::exp(scores[n] - largest);
    if (n + 1 < scores.size()) drops += weight * (weight - std::exp(scores[n + 1] - largest));
    total += weight;
  }
  return drops / (total * total);
}

double Encoding::far_size(std::span<const double> share) {
  const std::span<const double> far = share.subspan(share.size() / 2);
  return std::sqrt(std::inner_product(far.begin(), far.end(), far.begin(), 0.0) /
                   real(std::ssize(far)));
}

Resolution expected_resolution(const Shape& shape, CaseOptions settings, Index length,
                               std::optional<Index> chosen_block) {
  settings.preset = Preset::xpos;
  settings.scale = settings.scale.value_or(1);
  const Spec xpos = make_spec(shape, CaseSettings(settings));
  const Index block = chosen_block.value_or(usual_block(length));
  require_sizes(xpos.shape, length, block);
  const std::vector<Complex> ones(length * xpos.shape.key_dim / 2, 1);
  Correlation perfect = {ones, ones, std::vector<bool>(length)};
  for (Index n = 0; n < length; ++n) perfect.is_seen[n] = n / 2 < block;
  return resolve_all({length, block, *xpos.scale}, xpos, alibi_slopes(xpos.shape.heads),
                     [&](Index) -> const Correlation& { return perfect; });
}

Resolution measured_resolution(const std::filesystem::path& case_file, const CaseOptions& overrides,
                               std::optional<Index> chosen_length,
                               std::optional<Index> chosen_block) {
  const Case inputs = load_case(case_file, overrides, false).without_shared_queries();
  require(!has_gates(inputs.spec),
          "resolution goes by distance alone, so it takes no case with g or beta");
  const Index length = chosen_length.value_or(inputs.tokens());
  const bool has_blocks = inputs.attention && inputs.attention->mask == Mask::blockwise;
  const Index block =
      chosen_block.value_or(has_blocks ? inputs.attention->block : usual_block(length));
  const Shape& shape = inputs.spec.shape;
  require(inputs.streams() > 0 && length <= inputs.tokens(), "the length is ", length,
          ", but the case has ", count_of(inputs.streams(), "stream"), " of ",
          count_of(inputs.tokens(), "token"));
  require_sizes(shape, length, block);
  Spec xpos = inputs.spec;
  const DecayParts decay(xpos);
  xpos.log_decay = decay.has_zeta() ? decay.log_zeta : Spec::xpos(shape).log_decay;
  const bool has_slopes = inputs.attention && !inputs.attention->alibi_slopes.empty();

  Resolution request = {length, block, *xpos.scale};
  const double work = real(inputs.q.size()) * real(length);
  // Odd, so that the sample falls all over the blocks.
  request.query_stride = static_cast<Index>(work / kWorkBeforeSampling) | 1;
  return resolve_all(request, xpos,
                     has_slopes ? inputs.attention->alibi_slopes : alibi_slopes(shape.heads),
                     [&](Index head) { return correlate(inputs, head, request); });
}

std::vector<LayerScores> model_scores(Context& context, const Model& model,
                                      const std::vector<std::vector<Token>>& sequences,
                                      std::optional<Index> keep) {
  const StreamMasks masks(data_of(for_text(model)), keep);
  masks.validate();
  require(!sequences.empty(), "there are no sequences to measure on");
  const Index length = std::ssize(sequences[0]);
  std::vector<LayerScores> layers;
  for (Index layer = 0; layer < model.info().layers; ++layer) {
    const Spec& spec = model.spec(layer);
    require(!has_gates(spec) && !spec.shape.qk_heads, "layer ", layer,
            " has gates or shares its queries, but resolution measures only a fixed encoding");
    require_sizes(spec.shape, length, 1);
    layers.push_back({masks.options(layer, length), std::vector<double>(length)});
  }
  const Observer add_layer = [&](const Mixer& mixer, const RetentionItem& item) {
    if (mixer.place.index > 0) return;
    const Index layer = mixer.place.layer;
    Case inputs =
        Case::of(model.spec(layer), layers[layer].attention, CheckInput{item.q, item.k, item.v});
    for (Tensor* input : {&inputs.q, &inputs.k}) {
      input->label = concat("layer ", layer, ": ", input->label);
    }
    const std::vector<double> scores = own_scores(inputs);
    for (Index n = 0; n < length; ++n) {
      layers[layer].scores[n] += scores[n] / real(std::ssize(sequences));
    }
  };
  require_memory_for_caches(masks, length);
  CpuDevice device(context);
  ForwardPass pass(data_of(model), device, length, Form::chunkwise);
  for (const std::vector<Token>& tokens : sequences) {
    // The forward pass would trust them.
    require(std::ssize(tokens) == length, "the sequences must all have one length");
    for (const Token token : tokens) {
      require(token >= 0 && token < model.info().vocabulary, "token ", token,
              " is outside the model's vocabulary of ", model.info().vocabulary);
    }
    StreamMemory memory(masks);
    memory.reserve(length);
    const Segment segment = {&memory, tokens};
    pass.run({&segment, 1}, add_layer);
    data_of(model).files.require_unchanged();
  }
  return layers;
}

}  // namespace retain
