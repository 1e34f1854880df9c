// The retention operator, and its states.
#include "retain/retention.hpp"

#include <cmath>

#include "exports.hpp"
#include "ops/spec.hpp"
#include "retain/state_file.hpp"

namespace retain::wasm {

/// A table that is empty is that of xPos retention, and a scale that is NaN the usual one.
RETAIN_EXPORT retention_create(int heads, int key_dim, int value_dim, int kv_heads, int rotary_dim,
                               PairLayout layout, double scale, double scale_base,
                               const double* theta, int angles, const double* log_decay,
                               int decays) {
  return guarded([&] {
    const Shape shape = detail::resolve(Shape{heads, key_dim, value_dim, kv_heads, rotary_dim});
    require_state_fits(shape, 0);
    Spec spec = Spec::xpos_retention(shape, scale_base);
    spec.layout = layout;
    if (!std::isnan(scale)) spec.scale = scale;
    if (decays > 0) spec.log_decay.assign(log_decay, log_decay + decays);
    if (angles > 0) spec.theta.clear();
    for (int i = 0; i < angles; ++i) spec.theta.push_back(Angle::from_radians(theta[i]));
    reply_with_new<Retention>(spec);
  });
}

/// The arrays are dense, and [heads, tokens, channels].
RETAIN_EXPORT retention_run(const Held<Retention>* op, Held<State>* state, Form form, int tokens,
                            const float* q, int, const float* k, int, const float* v, int) {
  return guarded([&] {
    const Shape& shape = op->value.spec().shape;
    const std::span<float> out = reply_floats(shape.heads * tokens * shape.value_dim);
    op->value.run(context(), state->value, {q, {shape.heads, tokens, shape.key_dim}},
                  {k, {*shape.kv_heads, tokens, shape.key_dim}},
                  {v, {*shape.kv_heads, tokens, shape.value_dim}},
                  {out.data(), {shape.heads, tokens, shape.value_dim}}, form);
  });
}

RETAIN_EXPORT state_create(const Held<Retention>* op) {
  return guarded([&] { reply_with_new<State>(op->value); });
}

RETAIN_EXPORT state_position(const Held<State>* state) {
  return guarded([&] { reply_number(static_cast<double>(state->value.position())); });
}

RETAIN_EXPORT state_matrix(const Held<State>* state) {
  return guarded([&] { reply(state->value.matrix()); });
}

RETAIN_EXPORT state_reset(Held<State>* state) {
  return guarded([&] { state->value.reset(); });
}

RETAIN_EXPORT state_save(const Held<State>* state) {
  return guarded([&] { reply(save_state(state->value)); });
}

RETAIN_EXPORT state_load(Held<State>* state, const std::byte* bytes, std::size_t size) {
  return guarded([&] { load_state(state->value, std::span(bytes, size)); });
}

}  // namespace retain::wasm
