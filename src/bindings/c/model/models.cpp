#include "backend/cpu/cpu_device.hpp"
#include "bindings/c/model/handles.hpp"
#include "model/forward.hpp"
#include "runtime/growth.hpp"
#include "runtime/stream_data.hpp"

using namespace retain::c;
using retain::Index;
using retain::Model;

retain_status retain_model_load(const char* path, retain_model** model) {
  return guard(__func__, [&] {
    retain_model*& made = result(model, "model");
    const Model loaded = with_path(path, [](const auto& source) { return Model::load(source); });
    made = new retain_model{{}, loaded};
  });
}

retain_status retain_model_load_buffer(const void* bytes, size_t size, retain_model** model) {
  return guard(__func__, [&] {
    retain_model*& made = result(model, "model");
    const Model loaded = with_bytes(bytes, size, [](auto source) { return Model::load(source); });
    made = new retain_model{{}, loaded};
  });
}

retain_status retain_model_with_mask(const retain_model* model, int64_t mask, int64_t block,
                                     retain_model** masked) {
  return guard(__func__, [&] {
    retain_model*& made = result(masked, "masked");
    const retain::Mask chosen = to_enum(mask, retain::Mask::blockwise, "mask");
    const Model changed = handle(model, "model").model.with_mask(chosen, block);
    made = new retain_model{{}, changed};
  });
}

void retain_model_destroy(retain_model* model) { delete model; }

retain_status retain_model_get_info(const retain_model* model, retain_model_info* info) {
  return guard(__func__, [&] {
    const Model& whole = handle(model, "model").model;
    const retain::ModelInfo& ours = whole.info();
    Index attention_layers = 0;
    for (Index i = 0; i < ours.layers; ++i) attention_layers += whole.attention_options(i) ? 1 : 0;
    const Index growth = retain::detail::growth_per_token(retain::detail::data_of(whole));
    write({0, ours.end_tokens.data(), ours.end_tokens.size(), ours.begin_token.value_or(-1),
           ours.vocabulary, ours.width, ours.layers, ours.parameters, attention_layers, growth,
           ours.trained_length.value_or(0), ours.input_dim, ours.output_dim,
           static_cast<std::int64_t>(whole.backend())},
          info, "info");
  });
}

retain_status retain_model_context_memory_size(const retain_model* model,
                                               const retain_context_options* options, size_t tokens,
                                               size_t* size) {
  return guard(__func__, [&] {
    const auto& data = retain::detail::data_of(handle(model, "model").model);
    at(size, "size") = context_size(options, [&](retain::Context& context, std::size_t batch) {
      const auto piece = static_cast<std::size_t>(retain::detail::rows_per_pass(context));
      const auto most =
          static_cast<Index>(std::min(tokens > 0 ? std::max(tokens, batch) : piece, piece));
      retain::detail::CpuDevice device(context);
      // Fewer rows may take another way through the products.
      for (Index rows = most; rows > 0; --rows) {
        const retain::detail::ForwardPass pass(data, device, rows, retain::Form::chunkwise);
      }
    });
  });
}
