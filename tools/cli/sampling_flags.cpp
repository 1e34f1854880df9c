#include "sampling_flags.hpp"

#include <algorithm>
#include <random>

#include "stream/generator.hpp"

namespace retain::cli {
namespace {

constexpr SamplerOptions kDefaults = {.temperature = 0.8};

/// A sampler's complaint starts with the name of an option, which becomes that of its flag.
std::string naming_the_flag(std::string complaint) {
  std::replace(complaint.begin(), std::ranges::find(complaint, ' '), '_', '-');
  return "--" + complaint;
}

}  // namespace

void SamplingFlags::add_to(Command& command) {
  const auto add = [&](const char* name, auto& target, const char* help, auto fallback) {
    command.number(name, target, concat(help, " (default: ", fallback, ")"));
  };
  add("--temperature", temperature, "0 always takes the likeliest token", kDefaults.temperature);
  add("--top-k", top_k, "Keeps the likeliest tokens; 0 keeps all", kDefaults.top_k);
  add("--top-p", top_p, "Keeps the likeliest up to this total probability", kDefaults.top_p);
  add("--min-p", min_p, "Keeps those with this share of the top probability", kDefaults.min_p);
  add("--repetition-penalty", repetition_penalty, "Above 1, makes recent tokens less likely",
      kDefaults.repetition_penalty);
  add("--repetition-window", repetition_window, "How many tokens are recent",
      kDefaults.repetition_window);
  add("--seed", seed, "Seeds the sampling", "a new seed each time");
}

Sampler SamplingFlags::make_sampler(const StreamExtras& saved) const {
  SamplerOptions base = saved.sampler ? saved.sampler->options() : kDefaults;
  if (!saved.sampler) base.seed = std::random_device()();
  const SamplerOptions options = {
      .repetition_penalty = repetition_penalty.value_or(base.repetition_penalty),
      .repetition_window = repetition_window.value_or(base.repetition_window),
      .temperature = temperature.value_or(base.temperature),
      .top_k = top_k.value_or(base.top_k),
      .top_p = top_p.value_or(base.top_p),
      .min_p = min_p.value_or(base.min_p),
      .seed = seed.value_or(base.seed)};
  try {
    return Sampler(options, detail::sampler_state(saved));
  } catch (const Error& error) {
    detail::fail(naming_the_flag(error.what()));
  }
}

}  // namespace retain::cli
