// Streams of a model of frames, which have no session round them.
#include "exports.hpp"
#include "model/model_data.hpp"
#include "retain/state_file.hpp"

namespace retain::wasm {

RETAIN_EXPORT frames_create(const Held<Model>* model, int undo, int token_limit, double keep) {
  return guarded([&] {
    reply_with_new<Stream>(model->value, stream_options(model->value, undo, token_limit, keep));
  });
}

RETAIN_EXPORT frames_predict(Held<Stream>* stream, const float* frames, std::size_t size) {
  return guarded([&] {
    const ModelInfo& info = stream->value.model().info();
    const Index count = static_cast<Index>(size) / info.input_dim;
    stream->value.predict(context(), {frames, size}, reply_floats(count * info.output_dim));
  });
}

/// Throws, and says what the model is for.
RETAIN_EXPORT frames_require_text(const Held<Stream>* stream) {
  return guarded([&] { detail::for_text(stream->value.model()); });
}

RETAIN_EXPORT frames_copy(const Held<Stream>* stream) {
  return guarded([&] { reply_with_new<Stream>(stream->value); });
}

RETAIN_EXPORT frames_position(const Held<Stream>* stream) {
  return guarded([&] { reply_number(static_cast<double>(stream->value.position())); });
}

RETAIN_EXPORT frames_bytes(const Held<Stream>* stream) {
  return guarded([&] { reply_number(static_cast<double>(stream->value.bytes())); });
}

RETAIN_EXPORT frames_undo(Held<Stream>* stream, int frames) {
  return guarded([&] { stream->value.undo(frames); });
}

RETAIN_EXPORT frames_reset(Held<Stream>* stream) {
  return guarded([&] { stream->value.reset(); });
}

RETAIN_EXPORT frames_save(const Held<Stream>* stream) {
  return guarded([&] { reply(save_state(stream->value)); });
}

RETAIN_EXPORT frames_load(Held<Stream>* stream, const std::byte* bytes, std::size_t size) {
  return guarded([&] { load_state(stream->value, std::span(bytes, size)); });
}

}  // namespace retain::wasm
