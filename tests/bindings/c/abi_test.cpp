// Programs that were compiled against any release's retain.h must go on working.
#include <cstddef>
#include <thread>

#include "bindings/c/core/boundary.hpp"
#include "bindings/c/handles.hpp"

namespace retain::test {
namespace {

/// Whether the field that ended the struct in the first release is still there, and ends the least
/// that a caller may pass.
#define RETAIN_ENDED_WITH(type, field, size) \
  static_assert(offsetof(type, field) + 8 == (size) && c::kFirstSize<type> == (size))

// On 64-bit machines. Change none of these.
RETAIN_ENDED_WITH(retain_context_options, threads, 64);
RETAIN_ENDED_WITH(retain_spec, scale_base, 112);
RETAIN_ENDED_WITH(retain_attention_options, block, 40);
RETAIN_ENDED_WITH(retain_state_options, token_limit, 48);
RETAIN_ENDED_WITH(retain_progress, token_limit, 32);
RETAIN_ENDED_WITH(retain_model_info, growth_per_token, 80);
RETAIN_ENDED_WITH(retain_sampler_options, seed, 64);
RETAIN_ENDED_WITH(retain_stream_options, token_limit, 48);
RETAIN_ENDED_WITH(retain_stream_outputs, rows, 48);
RETAIN_ENDED_WITH(retain_tokenizer_info, end_token, 24);
RETAIN_ENDED_WITH(retain_text_options, continues, 24);
RETAIN_ENDED_WITH(retain_session_options, stream, 24);
RETAIN_ENDED_WITH(retain_generate_options, pause, 96);
RETAIN_ENDED_WITH(retain_generation, seed, 48);
RETAIN_ENDED_WITH(retain_scorer_options, length, 24);
RETAIN_ENDED_WITH(retain_score, bits_per_byte, 56);
static_assert(sizeof(retain_view) == 64 && sizeof(retain_op_item) == 264);
static_assert(sizeof(retain_stream_item) == 40 && sizeof(retain_gates) == 128);
static_assert(RETAIN_ERROR_TOKEN_LIMIT == 4 && RETAIN_ERROR_INTERNAL == 6);

template <class Struct>
struct Later {
  Struct today;
  std::int64_t added;
};

TEST(CAbi, ReadsOptionsOfALaterRelease) {
  const auto op = c_retention({.heads = 1, .key_dim = 2, .value_dim = 1});
  std::size_t plain = 0, size = 0;
  ASSERT_TRUE(ok(retain_state_memory_size(op, nullptr, &plain)));

  Later<retain_state_options> options = {};
  options.today = {.struct_size = sizeof options, .undo = 50};
  ASSERT_TRUE(ok(retain_state_memory_size(op, &options.today, &size)));
  EXPECT_GT(size, plain);
  options.added = 1;
  EXPECT_TRUE(fails(retain_state_memory_size(op, &options.today, &size), "options sets a field"));
  for (const std::size_t wrong : {0, 8, 40, 53, -8}) {  // 8 is the sizeof of a pointer.
    options.today.struct_size = wrong;
    EXPECT_TRUE(fails(retain_state_memory_size(op, &options.today, &size), "options.struct_size"));
  }
}

TEST(CAbi, WillServeAProgramOfThisReleaseOnceAStructHasGrown) {
  constexpr c::StructSizes kSizes = {sizeof(retain_progress), sizeof(Later<retain_progress>)};
  Later<retain_progress> theirs = {{sizeof(retain_progress), 1, 2, 3}, 7}, ours = {};
  c::read_struct(&theirs, &ours, kSizes, "progress");
  EXPECT_EQ(ours.today.token_limit, 3);
  EXPECT_EQ(ours.added, 0);
  ours = {{0, 4, 5, 6}, 8};
  c::write_struct(&ours, &theirs, kSizes, "progress");
  EXPECT_EQ(theirs.today.token_limit, 6);
  EXPECT_EQ(theirs.added, 7);
}

TEST(CAbi, KeepsNoTokensForACallerWhoseOptionsEndBeforeKeep) {
  const retain_spec spec = {.struct_size = sizeof spec, .heads = 1, .key_dim = 2, .value_dim = 1};
  const retain_attention_options older = {.struct_size = offsetof(retain_attention_options, keep),
                                          .mask = RETAIN_MASK_WINDOW,
                                          .block = 5,
                                          .keep = 3};
  const Owned<retain_op> op(retain_op_destroy, retain_op_create_attention, &spec, &older);
  const auto saved_with = [&](std::int64_t keep) {
    return saved(
        c_state(c_attention(spec, {.mask = RETAIN_MASK_WINDOW, .block = 5, .keep = keep})));
  };
  EXPECT_EQ(saved(c_state(op)), saved_with(0));
  EXPECT_NE(saved(c_state(op)), saved_with(3));
}

TEST(CAbi, WritesZerosInTheFieldsOfALaterRelease) {
  const auto state =
      c_state(c_retention({.heads = 1, .key_dim = 2, .value_dim = 1}), {.position = 9});
  Later<retain_progress> progress = {{sizeof(void*), 7, 7, 7}, 7};
  EXPECT_TRUE(fails(retain_state_get_progress(state, &progress.today), "progress.struct_size"));
  progress.today.struct_size = sizeof progress;
  ASSERT_TRUE(ok(retain_state_get_progress(state, &progress.today)));
  EXPECT_EQ(progress.today.struct_size, sizeof progress);
  EXPECT_EQ(progress.today.position, 9U);
  EXPECT_EQ(progress.added, 0);
}

TEST(CAbi, HasTheProjectsVersion) { EXPECT_STREQ(retain_version(), RETAIN_PROJECT_VERSION); }

TEST(CError, BelongsToItsThreadAndKeepsBothEndsOfALongMessage) {
  std::string path = "/";
  while (path.size() < 3000) path += "é/";
  retain_model* model = nullptr;
  EXPECT_TRUE(fails(retain_model_load((path + "end").c_str(), &model), "é/end", RETAIN_ERROR_DATA));
  std::thread([] {
    EXPECT_STREQ(retain_last_error(), "");
    EXPECT_TRUE(fails(retain_stream_reset(nullptr), "stream is null"));
  }).join();
  EXPECT_THAT(retain_last_error(), testing::StartsWith("retain_model_load: path: "));
  EXPECT_NO_THROW(nlohmann::json(retain_last_error()).dump());  // It is still UTF-8.
}

/// Calls `function` with the valid `arguments`, but for each pointer in turn that has a name, which
/// is null instead.
template <class... Parameters>
void check_nulls(retain_status (*function)(Parameters...),
                 std::array<const char*, sizeof...(Parameters)> names,
                 std::type_identity_t<Parameters>... arguments) {
  for (std::size_t spoiled = 0; spoiled < names.size(); ++spoiled) {
    if (names[spoiled] == nullptr) continue;
    std::size_t index = 0;
    std::tuple<Parameters...> given(arguments...);
    const auto spoil = [&](auto& argument) {
      if (index++ == spoiled) argument = {};
    };
    std::apply([&](auto&... each) { (spoil(each), ...); }, given);
    EXPECT_TRUE(fails(std::apply(function, given), std::string(names[spoiled]).append(" is null")));
  }
}

TEST(CWrongUse, ANullPointerIsNamedByEveryFunction) {
  const std::string path = bundled_model();
  const retain_spec spec = {.struct_size = sizeof spec, .heads = 1, .key_dim = 2, .value_dim = 1};
  const auto op = c_retention(spec);
  const auto state = c_state(op);
  const auto context = c_context();
  const auto model = c_model(path);
  const auto stream = c_stream(model);
  const auto sampler = c_sampler(model);
  const Owned<retain_tokenizer> tokenizer(retain_tokenizer_destroy, retain_tokenizer_load,
                                          path.c_str());
  const Owned<retain_encoder> encoder(retain_encoder_destroy, retain_encoder_create, tokenizer,
                                      nullptr);
  const Owned<retain_decoder> decoder(retain_decoder_destroy, retain_decoder_create, tokenizer,
                                      nullptr);
  Floats floats(1024);
  float* x = floats.data();
  const retain_view view = retain_view_heads_first(x, 1, 1, 2);
  const retain_stream_item item = {.stream = stream};
  retain_progress progress = {.struct_size = sizeof progress};
  retain_model_info info = {.struct_size = sizeof info};
  retain_tokenizer_info words = {.struct_size = sizeof words};
  retain_token token = 0;
  const retain_token* tokens = nullptr;
  const char* text = nullptr;
  std::size_t size = 0;
  struct {
    retain_op* op;
    retain_state* state;
    retain_model* model;
    retain_sampler* sampler;
    retain_stream* stream;
    retain_tokenizer* tokenizer;
    retain_encoder* encoder;
    retain_decoder* decoder;
    retain_session* session;
    retain_scorer* scorer;
  } made = {};
  const char* none = nullptr;

  check_nulls(retain_context_create, {none, "context"}, nullptr, nullptr);
  check_nulls(retain_context_get_code_path, {"context", "name"}, context, &text);
  check_nulls(retain_op_create_retention, {"spec", "op"}, &spec, &made.op);
  check_nulls(retain_op_create_attention, {"spec", none, "op"}, &spec, nullptr, &made.op);
  check_nulls(retain_op_context_memory_size, {"op", none, "size"}, op, nullptr, &size);
  check_nulls(retain_state_memory_size, {"op", none, "size"}, op, nullptr, &size);
  check_nulls(retain_state_create, {"op", none, "state"}, op, nullptr, &made.state);
  check_nulls(retain_state_get_progress, {"state", "progress"}, state, &progress);
  check_nulls(retain_state_copy, {"to", "from"}, state, state);
  check_nulls(retain_state_undo, {"state"}, state, 0);
  check_nulls(retain_state_reset, {"state"}, state, 0);
  check_nulls(retain_state_get_matrix, {"state", "matrix"}, state, x, 2);
  check_nulls(retain_state_set_matrix, {"state", "matrix"}, state, x, 2, 0);
  check_nulls(retain_op_run, {"op", "context", "state", "q", "k", "v", "out"}, op, context, state,
              &view, &view, &view, &view, 0);
  check_nulls(retain_op_run_batch, {"op", "context"}, op, context, nullptr, 0, 0);
  check_nulls(retain_op_run_gated, {"op", "context"}, op, context, nullptr, nullptr, 0, 0);
  check_nulls(retain_state_save, {"state", "path"}, state, "unused");
  check_nulls(retain_state_save_buffer, {"state", "bytes", none, "size"}, state, x, 4096, &size);
  check_nulls(retain_state_load, {"state", "path"}, state, "unused");
  check_nulls(retain_state_load_buffer, {"state", "bytes"}, state, x, 1);
  check_nulls(retain_model_load, {"path", "model"}, "unused", &made.model);
  check_nulls(retain_model_load_buffer, {"bytes", none, "model"}, x, 1, &made.model);
  check_nulls(retain_model_with_mask, {"model", none, none, "masked"}, model, 0, 0, &made.model);
  check_nulls(retain_model_get_info, {"model", "info"}, model, &info);
  check_nulls(retain_model_context_memory_size, {"model", none, none, "size"}, model, nullptr, 1,
              &size);
  check_nulls(retain_sampler_create, {"model", none, "sampler"}, model, nullptr, &made.sampler);
  check_nulls(retain_sampler_sample, {"sampler", "logits", none, "token"}, sampler, x, 1024,
              &token);
  check_nulls(retain_sampler_copy, {"to", "from"}, sampler, sampler);
  check_nulls(retain_sampler_remember, {"sampler", "tokens"}, sampler, &token, 1);
  check_nulls(retain_stream_memory_size, {"model", none, "size"}, model, nullptr, &size);
  check_nulls(retain_stream_create, {"model", none, "stream"}, model, nullptr, &made.stream);
  check_nulls(retain_stream_feed, {"stream", "context", "tokens"}, stream, context, &token, 1,
              nullptr);
  check_nulls(retain_stream_feed_vectors, {"stream", "context", "vectors"}, stream, context, x, 128,
              nullptr);
  check_nulls(retain_stream_feed_batch, {"context", "items"}, context, &item, 1, nullptr);
  check_nulls(retain_stream_get_progress, {"stream", "progress"}, stream, &progress);
  check_nulls(retain_stream_copy, {"to", "from"}, stream, stream);
  check_nulls(retain_stream_undo, {"stream"}, stream, 0);
  check_nulls(retain_stream_reset, {"stream"}, stream);
  check_nulls(retain_stream_save, {"stream", none, "path"}, stream, sampler, "unused");
  check_nulls(retain_stream_save_buffer, {"stream", none, "bytes", none, "size"}, stream, sampler,
              x, 4096, &size);
  check_nulls(retain_stream_load, {"stream", none, "path"}, stream, sampler, "unused");
  check_nulls(retain_stream_load_buffer, {"stream", none, "bytes"}, stream, sampler, x, 1);
  check_nulls(retain_tokenizer_load, {"path", "tokenizer"}, "unused", &made.tokenizer);
  check_nulls(retain_tokenizer_load_buffer, {"bytes", none, "tokenizer"}, x, 1, &made.tokenizer);
  check_nulls(retain_tokenizer_get_info, {"tokenizer", "info"}, tokenizer, &words);
  check_nulls(retain_tokenizer_encode, {"tokenizer", none, "text", none, "tokens", none, "count"},
              tokenizer, nullptr, "a", 1, &token, 1, &size);
  check_nulls(retain_encoder_create, {"tokenizer", none, "encoder"}, tokenizer, nullptr,
              &made.encoder);
  check_nulls(retain_encoder_push, {"encoder", "text", none, "tokens", "count"}, encoder, "a", 1,
              &tokens, &size);
  check_nulls(retain_encoder_finish, {"encoder", "tokens", "count"}, encoder, &tokens, &size);
  check_nulls(retain_decoder_create, {"tokenizer", none, "decoder"}, tokenizer, nullptr,
              &made.decoder);
  check_nulls(retain_decoder_push, {"decoder", none, "text"}, decoder, 0, &text, nullptr);
  check_nulls(retain_decoder_finish, {"decoder", "text"}, decoder, &text, nullptr);

  const Owned<retain_session> session(retain_session_destroy, retain_session_create, model,
                                      nullptr);
  const Owned<retain_scorer> scorer(retain_scorer_destroy, retain_scorer_create, model, nullptr);
  retain_generation generation = {.struct_size = sizeof generation};
  retain_score score = {.struct_size = sizeof score};
  check_nulls(retain_session_create, {"model", none, "session"}, model, nullptr, &made.session);
  check_nulls(retain_session_fork, {"session", "fork"}, session, &made.session);
  check_nulls(retain_session_generate, {"session", "context", "prompt"}, session, context, "a", 1,
              nullptr);
  check_nulls(retain_session_reply, {"session", "context", "message"}, session, context, "a", 1,
              nullptr);
  check_nulls(retain_session_next, {"session", "context", "text"}, session, context, &text,
              nullptr);
  check_nulls(retain_session_cancel, {"session"}, session);
  check_nulls(retain_session_get_generation, {"session", "generation"}, session, &generation);
  check_nulls(retain_session_undo, {"session"}, session, 0);
  check_nulls(retain_session_reset, {"session"}, session);
  check_nulls(retain_session_save, {"session", "path"}, session, "unused");
  check_nulls(retain_session_save_buffer, {"session", "bytes", none, "size"}, session, x, 4096,
              &size);
  check_nulls(retain_session_load, {"session", "path"}, session, "unused");
  check_nulls(retain_session_load_buffer, {"session", "bytes"}, session, x, 1);
  check_nulls(retain_scorer_create, {"model", none, "scorer"}, model, nullptr, &made.scorer);
  check_nulls(retain_scorer_add_text, {"scorer", "context", "text"}, scorer, context, "a", 1, 1);
  check_nulls(retain_scorer_add_tokens, {"scorer", "context", "tokens"}, scorer, context, &token,
              1);
  check_nulls(retain_scorer_get_total, {"scorer", "total"}, scorer, &score);
  check_nulls(retain_scorer_clear_total, {"scorer"}, scorer);

  EXPECT_EQ(saved(state), saved(c_state(op)));
  EXPECT_EQ(saved(stream, sampler), saved(c_stream(model), c_sampler(model)));
}

}  // namespace
}  // namespace retain::test
