#include "bindings/c/model/handles.hpp"
#include "retain/tokenizer.hpp"

using namespace retain::c;
using retain::Token;
using retain::Tokenizer;

struct retain_tokenizer : Handle<Kind::tokenizer> {
  Tokenizer tokenizer;
};

struct retain_encoder : Handle<Kind::encoder> {
  retain_encoder(const Tokenizer& tokenizer, const retain_text_options& options)
      : encoder(tokenizer, {.continues = options.continues != 0}) {
    if (options.begin_for == nullptr) return;
    const retain::Model& model = handle(options.begin_for, "options.begin_for").model;
    before_text = tokenizer.tokens_before_text(model.info().begin_token);
  }

  /// Leaves in `tokens` those that are now certain.
  void take(std::string_view text, bool is_last) {
    std::vector<Token> certain = is_at_start ? before_text : std::vector<Token>();
    encoder.push(text, certain);
    if (is_last) encoder.finish(certain);
    tokens = std::move(certain);
    is_at_start = is_last;
  }

  retain::TextEncoder encoder;
  std::vector<Token> before_text;
  std::vector<Token> tokens;
  bool is_at_start = true;
};

struct retain_decoder : Handle<Kind::decoder> {
  retain::TextDecoder decoder;
};

namespace {

void encode(retain_encoder& encoder, std::string_view text, bool is_last, const Token*& tokens,
            std::size_t& count) {
  encoder.take(text, is_last);
  tokens = encoder.tokens.data();
  count = encoder.tokens.size();
}

template <class Decode>
void decode(retain_decoder* decoder, const char** text, std::size_t* length, const Decode& step) {
  const char*& first = at(text, "text");
  const std::string_view decoded = step(handle(decoder, "decoder").decoder);
  first = decoded.data();  // The whole of a string, so a zero follows.
  if (length != nullptr) *length = decoded.size();
}

}  // namespace

retain_status retain_tokenizer_load(const char* path, retain_tokenizer** tokenizer) {
  return guard(__func__, [&] {
    retain_tokenizer*& made = result(tokenizer, "tokenizer");
    const auto loaded = with_path(path, [](const auto& source) { return Tokenizer::load(source); });
    made = new retain_tokenizer{{}, loaded};
  });
}

retain_status retain_tokenizer_load_buffer(const void* bytes, size_t size,
                                           retain_tokenizer** tokenizer) {
  return guard(__func__, [&] {
    retain_tokenizer*& made = result(tokenizer, "tokenizer");
    const auto loaded =
        with_bytes(bytes, size, [](auto source) { return Tokenizer::load(source); });
    made = new retain_tokenizer{{}, loaded};
  });
}

void retain_tokenizer_destroy(retain_tokenizer* tokenizer) { delete tokenizer; }

retain_status retain_tokenizer_get_info(const retain_tokenizer* tokenizer,
                                        retain_tokenizer_info* info) {
  return guard(__func__, [&] {
    const Tokenizer& ours = handle(tokenizer, "tokenizer").tokenizer;
    write({0, ours.vocabulary(), ours.end_token().value_or(-1)}, info, "info");
  });
}

retain_status retain_tokenizer_encode(const retain_tokenizer* tokenizer,
                                      const retain_text_options* options, const char* text,
                                      size_t length, retain_token* tokens, size_t capacity,
                                      size_t* count) {
  return guard(__func__, [&] {
    retain_encoder whole(handle(tokenizer, "tokenizer").tokenizer, read(options, "options"));
    whole.take(to_text(text, length), true);
    fill(whole.tokens, array(tokens, capacity, "tokens"), "tokens", at(count, "count"));
  });
}

retain_status retain_encoder_create(const retain_tokenizer* tokenizer,
                                    const retain_text_options* options, retain_encoder** encoder) {
  return guard(__func__, [&] {
    retain_encoder*& made = result(encoder, "encoder");
    made = new retain_encoder(handle(tokenizer, "tokenizer").tokenizer, read(options, "options"));
  });
}

void retain_encoder_destroy(retain_encoder* encoder) { delete encoder; }

retain_status retain_encoder_push(retain_encoder* encoder, const char* text, size_t length,
                                  const retain_token** tokens, size_t* count) {
  return guard(__func__, [&] {
    encode(handle(encoder, "encoder"), to_text(text, length), false, at(tokens, "tokens"),
           at(count, "count"));
  });
}

retain_status retain_encoder_finish(retain_encoder* encoder, const retain_token** tokens,
                                    size_t* count) {
  return guard(__func__, [&] {
    encode(handle(encoder, "encoder"), {}, true, at(tokens, "tokens"), at(count, "count"));
  });
}

retain_status retain_decoder_create(const retain_tokenizer* tokenizer,
                                    const retain_text_options* options, retain_decoder** decoder) {
  return guard(__func__, [&] {
    retain_decoder*& made = result(decoder, "decoder");
    const retain::TextDecoder fresh(handle(tokenizer, "tokenizer").tokenizer,
                                    {.is_at_start = read(options, "options").continues == 0});
    made = new retain_decoder{{}, fresh};
  });
}

void retain_decoder_destroy(retain_decoder* decoder) { delete decoder; }

retain_status retain_decoder_push(retain_decoder* decoder, retain_token token, const char** text,
                                  size_t* length) {
  return guard(__func__, [&] {
    require(token >= 0, "token is ", token, ", but must not be negative");
    decode(decoder, text, length, [&](retain::TextDecoder& ours) { return ours.push(token); });
  });
}

retain_status retain_decoder_finish(retain_decoder* decoder, const char** text, size_t* length) {
  return guard(__func__, [&] {
    decode(decoder, text, length, [](retain::TextDecoder& ours) { return ours.finish(); });
  });
}
