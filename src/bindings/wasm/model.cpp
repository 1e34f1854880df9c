// Models, with their tokenizers.
#include "retain/model.hpp"
#include "base/fail.hpp"
#include "exports.hpp"

namespace retain::wasm {

/// A `mask` of −1 keeps the model's own.
RETAIN_EXPORT model_load(const char* path, std::size_t size, int mask, int block) {
  return guarded([&] {
    const Model model = Model::load(std::string(path, size));
    reply_with_new<Model>(mask < 0 ? model : model.with_mask(static_cast<Mask>(mask), block));
  });
}

/// As JSON.
RETAIN_EXPORT model_info(const Held<Model>* model) {
  return guarded([&] {
    const ModelInfo& info = model->value.info();
    reply(detail::concat(
        R"({"dialect":")", info.dialect, R"(","vocabulary":)", info.vocabulary, R"(,"inputDim":)",
        info.input_dim, R"(,"outputDim":)", info.output_dim, R"(,"width":)", info.width,
        R"(,"layers":)", info.layers, R"(,"parameters":)", info.parameters, R"(,"beginToken":)",
        info.begin_token ? detail::concat(*info.begin_token) : "null", R"(,"trainedLength":)",
        info.trained_length ? detail::concat(*info.trained_length) : "null", "}"));
  });
}

RETAIN_EXPORT model_encode(const Held<Model>* model, const char* text, std::size_t size) {
  return guarded([&] { reply(model->value.tokenizer().encode({text, size})); });
}

RETAIN_EXPORT model_decode(const Held<Model>* model, const Token* tokens, std::size_t count) {
  return guarded([&] { reply(model->value.tokenizer().decode({tokens, count})); });
}

}  // namespace retain::wasm
