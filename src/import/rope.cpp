// A model has learnt θ as transformers rounds it, and the phase of a far token multiplies that
// rounding. So the tables are computed in float32, in the same order of operations.
#include "import/rope.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/fail.hpp"
#include "base/names.hpp"
#include "import/settings.hpp"

namespace retain::detail {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

enum class Scaling { none, linear, proportional, llama3, yarn, by_length };

constexpr auto kScalings = std::to_array<Named<Scaling>>({{"default", Scaling::none},
                                                          {"linear", Scaling::linear},
                                                          {"proportional", Scaling::proportional},
                                                          {"llama3", Scaling::llama3},
                                                          {"yarn", Scaling::yarn},
                                                          {"dynamic", Scaling::by_length},
                                                          {"longrope", Scaling::by_length}});

/// The limits keep all that is computed from it finite in float32.
double read_positive(const Json& value, std::optional<double> fallback = {}) {
  const double number = value.number(fallback);
  if (number < 1e-6 || number > 1e15) value.reject("but must be from 1e-6 to 1e15");
  return number;
}

/// transformers takes 0 for a key that is left out.
double read_positive_or_zero(const Json& value, double fallback) {
  return value.number(0) == 0 ? fallback : read_positive(value);
}

class RopeReader {
 public:
  RopeReader(const Json& config, Index channels, Index positions)
      : config_(config),
        keys_(
            config[config["rope_scaling"].members().empty() ? "rope_parameters" : "rope_scaling"]),
        channels_(channels),
        positions_(positions),
        base_(read_base()) {}

  Rope read(std::optional<double> usual_share) && {
    const Scaling scaling = read_scaling();
    const Json share = inner_or_outer("partial_rotary_factor");
    if (scaling != Scaling::proportional) {
      share.require_supported(usual_share || share.number(1) == 1);
      narrow_to(share, read_share(share, usual_share));
    }
    for (Index pair = 0; pair < channels_ / 2; ++pair) theta_.push_back(1 / period(pair));
    if (scaling == Scaling::linear) slow_all(read_positive(keys_["factor"]));
    if (scaling == Scaling::proportional) turn_only(read_share(share, usual_share));
    if (scaling == Scaling::llama3) apply_llama3();
    if (scaling == Scaling::yarn) apply_yarn();
    for (const float theta : theta_) rope_.theta.push_back(Angle::from_radians(theta));
    return std::move(rope_);
  }

 private:
  /// Version 5 keeps beside the scaling what version 4 has at the top.
  Json inner_or_outer(const char* key) const {
    return keys_[key].is_null() ? config_[key] : keys_[key];
  }

  double read_base() const {
    const Json given = inner_or_outer("rope_theta");
    const double base = read_positive(given, 10000);
    if (base <= 1) given.reject("but must be above 1");
    const Json overruled = config_["rope_parameters"]["rope_theta"];
    if (overruled.number(base) != base) {
      overruled.reject(concat("but rope_scaling overrules it with ", base,
                              "; move the keys of rope_scaling into rope_parameters"));
    }
    return base;
  }

  Scaling read_scaling() const {
    for (const char* layer_type : {"full_attention", "sliding_attention"}) {
      keys_[layer_type].require_supported(!keys_.has(layer_type));
    }
    const Json type = keys_[keys_["rope_type"].is_null() ? "type" : "rope_type"];
    const Scaling scaling = type.is_null() ? Scaling::none : read_name(type, kScalings);
    if (scaling == Scaling::by_length) {
      type.reject("which is not supported, since its angles change with the length of the text");
    }
    return scaling;
  }

  /// The length before scaling.
  double original_length() const {
    const char* key = "original_max_position_embeddings";
    const Json given = config_[key].is_null() ? keys_[key] : config_[key];
    return static_cast<double>(given.integer(1, kMostTrainedLength, positions_));
  }

  /// Tokens for each radian, before scaling. Unlike powf, this rounds alike on every machine.
  float period(Index pair) const {
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(channels_);
    const double base = static_cast<float>(base_);
    return static_cast<float>(std::pow(base, static_cast<double>(exponent)));
  }

  /// `max_position_embeddings` may be the length before the scaling, or after it.
  void stretch_length(double factor) {
    const double stretched = std::min<double>(original_length() * factor, kMostTrainedLength);
    rope_.length = std::max(positions_, static_cast<Index>(stretched));
  }

  void slow_all(double factor) {
    for (float& theta : theta_) theta /= static_cast<float>(factor);
    stretch_length(factor);
  }

  static double read_share(const Json& given, std::optional<double> usual) {
    const double share = given.number(usual.value_or(1));
    if (share < 0 || share > 1) given.reject("but must be from 0 to 1");
    return share;
  }

  /// The frequencies are spread over this share of the channels.
  void narrow_to(const Json& given, double share) {
    channels_ = static_cast<Index>(share * static_cast<double>(channels_));
    if (channels_ % 2 != 0) given.reject(concat("but ", channels_, " channels do not make pairs"));
  }

  /// The frequencies are spread over all channels, and the rest then stand still.
  void turn_only(double share) {
    const auto turning = static_cast<std::ptrdiff_t>(share * static_cast<double>(channels_) / 2);
    std::fill(theta_.begin() + turning, theta_.end(), 0.0F);
    slow_all(read_positive(keys_["factor"], 1));
  }

  /// Pairs that make fewer than `low` turns in the original length are slowed, those with more than
  /// `high` are not, and those between are blended.
  void apply_llama3() {
    const auto factor = static_cast<float>(read_positive(keys_["factor"]));
    const double low = read_positive(keys_["low_freq_factor"]);
    const double high = read_positive(keys_["high_freq_factor"]);
    if (high < low) keys_["high_freq_factor"].reject("but must not be below low_freq_factor");
    const double original = original_length();
    for (float& theta : theta_) {
      const float wavelength = 1 / theta * static_cast<float>(kTurn);
      if (wavelength > static_cast<float>(original / low)) {
        theta /= factor;
      } else if (wavelength >= static_cast<float>(original / high) && high > low) {
        const float turns = 1 / wavelength * static_cast<float>(original);
        const float unslowed = (turns - static_cast<float>(low)) / static_cast<float>(high - low);
        theta = (1 - unslowed) * theta / factor + unslowed * theta;
      }
    }
  }

  /// YaRN (Peng et al., 2023) blends by the number of the pair, and also sharpens the softmax.
  void apply_yarn() {
    const double original = original_length();
    const double factor =
        read_positive(keys_["factor"], static_cast<double>(positions_) / original);
    const auto channels = static_cast<double>(channels_);
    const auto pair_that_turns = [&](const char* key, double fallback) {
      const double turns = read_positive_or_zero(keys_[key], fallback);
      return channels * std::log(original / (turns * kTurn)) / (2 * std::log(base_));
    };
    const bool truncates = keys_["truncate"].boolean(!keys_.has("truncate"));
    const double fast = pair_that_turns("beta_fast", 32);
    const double slow = pair_that_turns("beta_slow", 1);
    const double first = std::max(truncates ? std::floor(fast) : fast, 0.0);
    const double last = std::min(truncates ? std::ceil(slow) : slow, channels - 1);
    const auto span = static_cast<float>(first == last ? 0.001 : last - first);
    for (Index pair = 0; pair < channels_ / 2; ++pair) {
      const float ramp = (static_cast<float>(pair) - static_cast<float>(first)) / span;
      const float unslowed = 1 - std::clamp(ramp, 0.0F, 1.0F);
      const float slowed = 1 / (static_cast<float>(factor) * period(pair));
      theta_[pair] = slowed * (1 - unslowed) + theta_[pair] * unslowed;
    }
    rope_.gain = yarn_gain(factor);
    stretch_length(factor);
  }

  /// On q, and on k.
  double yarn_gain(double factor) const {
    const auto gain = [&](double weight) {
      return factor > 1 ? 0.1 * weight * std::log(factor) + 1 : 1;
    };
    const double above = read_positive_or_zero(keys_["mscale"], 0);
    const double below = read_positive_or_zero(keys_["mscale_all_dim"], 0);
    return read_positive(keys_["attention_factor"],
                         above > 0 && below > 0 ? gain(above) / gain(below) : gain(1));
  }

  Json config_;
  Json keys_;  ///< Those of the scaling.
  Index channels_;
  Index positions_;
  double base_;
  std::vector<float> theta_;
  Rope rope_ = {{}, 1, positions_};
};

}  // namespace

Tables Rope::tables(const Shape& shape) const {
  const Index pairs = shape.key_dim / 2;
  Spec spec = {.shape = shape};
  spec.theta.resize(shape.heads * pairs);
  spec.log_decay.resize(spec.theta.size());
  for (Index head = 0; head < shape.heads; ++head)
    std::ranges::copy(theta, &spec.theta[head * pairs]);
  return Tables(spec);
}

std::optional<double> Rope::scale() const {
  if (gain == 1) return std::nullopt;
  return gain * gain / std::sqrt(static_cast<double>(2 * theta.size()));
}

Rope read_rope(const Json& config, Index channels, Index positions,
               std::optional<double> usual_share) {
  return RopeReader(config, channels, positions).read(usual_share);
}

}  // namespace retain::detail
