// What contenders.py and the native contenders have in common.
#pragma once

#include <cstddef>
#include <cstdint>

#define RACE_EXPORT extern "C" __attribute__((visibility("default")))

/// Dense float32 arrays, which outlive the contender. Each contender names their order of axes.
struct Problem {
  std::int64_t streams, heads, tokens, key_dim, value_dim, threads;
  float *q, *k, *v, *out;
};

struct Contender {
  virtual ~Contender() = default;

  /// Gives each stream the problem's tokens.
  virtual void step() = 0;
  /// What the streams hold between steps.
  virtual std::size_t bytes() const = 0;
};
