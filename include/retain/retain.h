// The C API, for C99 and later. Contexts, operators and states link from retain::core, and all from
// "Saved states" on from retain::model. docs/library.md says which threads may use what.
//
// Errors. A call that fails returns a status other than RETAIN_OK, leaves a message for
// retain_last_error, and changes no object. A handle that it should have made is set to NULL.
//
// Ownership. Each handle is the caller's until its destroy function, which accepts NULL. Handles
// keep what they need of each other, so any order will do. No pointer is kept after a call, unless
// its comment says so.
//
// Growth. A struct that starts with `struct_size` may gain fields at its end. Set that to its
// sizeof, and zero whatever you do not set: zero always means the default, and a NULL for options
// means all of them. The other structs and the values of constants never change.
//
//     retain_stream_options options = {.struct_size = sizeof options, .undo = 8};
#ifndef RETAIN_RETAIN_H_
#define RETAIN_RETAIN_H_

#include <stddef.h>
#include <stdint.h>

#define RETAIN_VERSION_MAJOR 0
#define RETAIN_VERSION_MINOR 1
#define RETAIN_VERSION_PATCH 0

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/// The library's, as "0.1.0".
const char* retain_version(void);

/// A later release may add statuses.
typedef int32_t retain_status;
enum {
  RETAIN_OK = 0,
  RETAIN_ERROR_ARGUMENT = 1,     ///< Null, out of range, of the wrong shape or of another owner.
  RETAIN_ERROR_DATA = 2,         ///< A file or a buffer cannot be read or written, or does not fit.
  RETAIN_ERROR_TOO_SMALL = 3,    ///< The caller's buffer or memory is too small.
  RETAIN_ERROR_TOKEN_LIMIT = 4,  ///< Causal attention has no room for these tokens.
  RETAIN_ERROR_NO_MEMORY = 5,
  RETAIN_ERROR_INTERNAL = 6
};

/// The message of this thread's last failure, until its next. It names the function and the
/// argument. Never NULL.
const char* retain_last_error(void);

// ---- Contexts: threads and scratch memory, for any operator or model.

typedef struct retain_context retain_context;

/// Must call `task(job, i)` once for each i below `count`, and return when all have returned. Any
/// threads and any order will do, one after another too. `count` is at most the context's threads.
typedef void (*retain_executor)(void* user, int count, void (*task)(void* job, int index),
                                void* job);

enum { RETAIN_ALL_CORES = -1 };

typedef struct retain_context_options {
  size_t struct_size;
  /// As "avx2". By default the environment's RETAIN_CODE_PATH, or else the fastest one supported.
  const char* code_path;
  /// With one, the context starts no thread, and hands over up to `threads` tasks at once. Both of
  /// these are kept.
  retain_executor executor;
  void* executor_user;
  /// If not NULL, the context and its scratch lie here, at any alignment, until it is destroyed.
  /// Otherwise the scratch is on the heap, and grows as calls require.
  void* memory;
  size_t memory_size;
  /// With `memory`: the most items in a batch. 1 by default.
  size_t batch_limit;
  /// The caller is one of them, so the default of 1 starts none. Or RETAIN_ALL_CORES.
  int64_t threads;
  /// At most so many tokens or frames go through a model at once, and longer calls are cut. 1 needs
  /// the least memory. 192 by default, which is also the most that is used.
  int64_t block_limit;
} retain_context_options;

retain_status retain_context_create(const retain_context_options* options,
                                    retain_context** context);
void retain_context_destroy(retain_context* context);
/// The name of the kernels that it uses, which lasts for ever.
retain_status retain_context_get_code_path(const retain_context* context, const char** name);

// ---- Operators: retention and softmax attention, with the score of query m against key n ≤ m
//
//     score(m, n) = scale · Σ_i λ[h,i]^(m−n) · ⟨ R(m·θ[h,i]) q_m⁽ⁱ⁾, R(n·θ[h,i]) k_n⁽ⁱ⁾ ⟩

typedef struct retain_op retain_op;

/// The tables of retain::Spec's presets.
enum {
  /// XPOS_RETENTION for retention, but NONE with a gate or the delta rule, and XPOS for attention.
  RETAIN_PRESET_DEFAULT = 0,
  RETAIN_PRESET_XPOS_RETENTION = 1,
  RETAIN_PRESET_XPOS = 2,
  RETAIN_PRESET_RETNET = 3,
  RETAIN_PRESET_ROPE = 4,
  RETAIN_PRESET_NONE = 5  ///< No turn and no decay.
};
/// Pair i is channels (2i, 2i + 1), or (i, i + rotary_dim/2).
enum { RETAIN_LAYOUT_INTERLEAVED = 0, RETAIN_LAYOUT_HALF = 1 };
enum { RETAIN_NO_ROTATION = -1 };
/// Each token may add to a head's ln λ: one number, or one for each of the Dk channels.
enum { RETAIN_GATE_NONE = 0, RETAIN_GATE_HEAD = 1, RETAIN_GATE_CHANNEL = 2 };

typedef struct retain_spec {
  size_t struct_size;
  const double* theta;  ///< [H, Dk/2], radians per token, in place of the preset's.
  size_t theta_count;
  const double* log_decay;  ///< [H, Dk/2]: ln λ, from 0 down to −∞, in place of the preset's.
  size_t log_decay_count;
  int64_t heads;       ///< H. Required.
  int64_t key_dim;     ///< Dk, even. Required.
  int64_t value_dim;   ///< Dv. Required.
  int64_t kv_heads;    ///< Divides H, which is the default.
  int64_t rotary_dim;  ///< How many leading channels turn: Dk by default, or RETAIN_NO_ROTATION.
  int64_t preset;
  int64_t layout;
  double scale;       ///< 1/√Dk by default.
  double scale_base;  ///< Of the presets with xPos. 512 by default.
  // The rest are for retention only.
  int64_t qk_heads;  ///< In place of kv_heads: q and k have these heads, and v has H.
  int64_t gate;
  int64_t delta_rule;  ///< If 1, a token writes β · (v − Sᵀ k) in place of v, once S has decayed.
} retain_spec;

/// A query sees all earlier keys, the last `block`, or its own block and the one before.
enum { RETAIN_MASK_CAUSAL = 0, RETAIN_MASK_WINDOW = 1, RETAIN_MASK_BLOCKWISE = 2 };

typedef struct retain_attention_options {
  size_t struct_size;
  const double* alibi_slopes;  ///< [H]. −slope·(m − n) is added to each score.
  size_t alibi_slope_count;
  int64_t mask;
  int64_t block;  ///< At least 1 for a window or blocks.
  int64_t keep;   ///< With a window: how many of a state's first tokens stay in sight too.
} retain_attention_options;

/// o_m = Σ_n score(m, n) · v_n
retain_status retain_op_create_retention(const retain_spec* spec, retain_op** op);
/// o_m = Σ_n softmax_n(score(m, n)) · v_n, over the keys that the mask lets through.
retain_status retain_op_create_attention(const retain_spec* spec,
                                         const retain_attention_options* options, retain_op** op);
void retain_op_destroy(retain_op* op);

/// The `memory_size` with which a context of these options serves any call to `op`. For several
/// operators and models, add their sizes.
retain_status retain_op_context_memory_size(const retain_op* op,
                                            const retain_context_options* options, size_t* size);

// ---- States: what one sequence remembers in an operator, in a fixed size.

typedef struct retain_state retain_state;

typedef struct retain_state_options {
  size_t struct_size;
  /// If not NULL, the state lies here, at any alignment, until it is destroyed.
  void* memory;
  size_t memory_size;
  uint64_t position;    ///< Of the first token.
  int64_t undo;         ///< How many tokens can be taken back.
  int64_t token_limit;  ///< How many tokens fit. Required for causal attention, or else ignored.
} retain_state_options;

typedef struct retain_progress {
  size_t struct_size;
  uint64_t position;    ///< Of the next token.
  int64_t undoable;     ///< How many tokens can be taken back now.
  int64_t token_limit;  ///< 0 if it can run for ever.
} retain_progress;

/// The `memory_size` that a state of these options needs.
retain_status retain_state_memory_size(const retain_op* op, const retain_state_options* options,
                                       size_t* size);
retain_status retain_state_create(const retain_op* op, const retain_state_options* options,
                                  retain_state** state);
void retain_state_destroy(retain_state* state);

retain_status retain_state_get_progress(const retain_state* state, retain_progress* progress);
/// Forks `from` into `to`. They must have one spec, mask, undo and token limit.
retain_status retain_state_copy(retain_state* to, const retain_state* from);
/// Takes back the last tokens, to the bit.
retain_status retain_state_undo(retain_state* state, int64_t count);
retain_status retain_state_reset(retain_state* state, uint64_t position);
/// Retention's S after the last token: [H, Dk, Dv], which makes `count`, without the scale.
retain_status retain_state_get_matrix(const retain_state* state, float* matrix, size_t count);
/// Goes on from S = `matrix`, which decays once before the token at `position`.
retain_status retain_state_set_matrix(retain_state* state, const float* matrix, size_t count,
                                      uint64_t position);

// ---- Running an operator.

enum { RETAIN_F32 = 0, RETAIN_BF16 = 1, RETAIN_F16 = 2 };

/// The caller's array, seen as [heads, tokens, channels]. Strides are in elements, of any sign.
typedef struct retain_view {
  const void* data;  ///< Written to if the view is an `out`.
  int64_t dtype;
  int64_t heads, tokens, channels;
  int64_t head_stride, token_stride, channel_stride;
} retain_view;

/// Of dense floats, [heads, tokens, channels].
static inline retain_view retain_view_heads_first(const float* data, int64_t heads, int64_t tokens,
                                                  int64_t channels) {
  retain_view view = {data, RETAIN_F32, heads, tokens, channels, tokens * channels, channels, 1};
  return view;
}
/// Of dense floats, [tokens, heads, channels]: one frame after another.
static inline retain_view retain_view_tokens_first(const float* data, int64_t tokens, int64_t heads,
                                                   int64_t channels) {
  retain_view view = {data, RETAIN_F32, heads, tokens, channels, channels, heads * channels, 1};
  return view;
}

/// Three ways to compute retention, as in retain::Form. Attention has only the first.
enum { RETAIN_FORM_CHUNKWISE = 0, RETAIN_FORM_PARALLEL = 1, RETAIN_FORM_RECURRENT = 2 };

/// Advances `state` by T ≥ 0 tokens. q and k [heads, T, Dk] and v [heads, T, Dv], each with the
/// heads that the spec gives it, come unrotated and unscaled. `out` [H, T, Dv] must overlap neither
/// them nor itself.
retain_status retain_op_run(const retain_op* op, retain_context* context, retain_state* state,
                            const retain_view* q, const retain_view* k, const retain_view* v,
                            const retain_view* out, int64_t form);

typedef struct retain_op_item {
  retain_state* state;
  retain_view q, k, v, out;
} retain_op_item;

/// Advances distinct states, each by its own T. No `out` may overlap a view of another item.
retain_status retain_op_run_batch(const retain_op* op, retain_context* context,
                                  const retain_op_item* items, size_t count, int64_t form);

/// Leave zero the one that the spec does without. A value out of range, or NaN, is refused.
typedef struct retain_gates {
  retain_view g;     ///< [H, T, 1] or [H, T, Dk]: a logarithm, from 0 down to −∞.
  retain_view beta;  ///< [H, T, 1], from 0 to 2.
} retain_gates;

/// retain_op_run_batch for a spec with a gate or the delta rule. `gates` has one for each item.
retain_status retain_op_run_gated(const retain_op* op, retain_context* context,
                                  const retain_op_item* items, const retain_gates* gates,
                                  size_t count, int64_t form);

// ---- Saved states, in the format that the command and the other bindings read.
//
// A function that fills a buffer always reports the size that it needs. To ask for that alone, pass
// NULL and a capacity of 0.

retain_status retain_state_save(const retain_state* state, const char* path);
retain_status retain_state_save_buffer(const retain_state* state, void* bytes, size_t capacity,
                                       size_t* size);
/// It must have been saved from an operator with the same spec and mask.
retain_status retain_state_load(retain_state* state, const char* path);
retain_status retain_state_load_buffer(retain_state* state, const void* bytes, size_t size);

// ---- Models.

typedef struct retain_model retain_model;
typedef int32_t retain_token;

typedef struct retain_model_info {
  size_t struct_size;
  const retain_token* end_tokens;  ///< Valid while the handle lives.
  size_t end_token_count;
  int64_t begin_token;  ///< −1 if it has none.
  int64_t vocabulary;
  int64_t width;
  int64_t layers;
  int64_t parameters;
  int64_t attention_layers;  ///< How many mix by softmax attention, in place of retention.
  /// What each token adds to a stream. 0, for a fixed size, unless one of those is causal.
  int64_t growth_per_token;
  /// The most tokens that its causal attention was trained to see, or 0 if that is not known. A
  /// stream grows no further, and goes on with kept tokens and a window.
  int64_t trained_length;
  /// A model of frames has these two, and a `vocabulary` of 0. They are 0 in a model of text.
  int64_t input_dim;
  int64_t output_dim;
  int64_t backend;
} retain_model_info;

/// From a checkpoint's directory or name, or from a file that `retain convert` wrote. A damaged one
/// is refused. Files of over 100 MiB in all are mapped, and once one of those is overwritten, each
/// call that uses the weights fails.
retain_status retain_model_load(const char* path, retain_model** model);
/// From the bytes of such a file, which are read in place and must stay for as long.
retain_status retain_model_load_buffer(const void* bytes, size_t size, retain_model** model);
/// Another model, on the same weights, whose layers of softmax attention all have this mask.
retain_status retain_model_with_mask(const retain_model* model, int64_t mask, int64_t block,
                                     retain_model** masked);
enum { RETAIN_BACKEND_CPU = 0, RETAIN_BACKEND_CUDA = 1 };
/// Another model, whose weights and streams lie and run there. Link retain::cuda. It fails if this
/// build or this machine cannot run it, and a full GPU gives RETAIN_ERROR_NO_MEMORY.
retain_status retain_model_with_backend(const retain_model* model, int64_t backend,
                                        retain_model** placed);
void retain_model_destroy(retain_model* model);

retain_status retain_model_get_info(const retain_model* model, retain_model_info* info);
/// As retain_op_context_memory_size, for calls of at most `tokens` tokens or vectors in all. 0
/// means any.
retain_status retain_model_context_memory_size(const retain_model* model,
                                               const retain_context_options* options, size_t tokens,
                                               size_t* size);

// ---- Samplers, which draw tokens from logits.

typedef struct retain_sampler retain_sampler;

/// They apply in this order. Each does nothing at 0, but for the temperature and the window.
typedef struct retain_sampler_options {
  size_t struct_size;
  double repetition_penalty;
  int64_t repetition_window;  ///< How many of the last tokens are penalised. 64 by default.
  double temperature;         ///< The default, 0, always takes the likeliest token.
  int64_t top_k;
  double top_p;
  double min_p;
  uint64_t seed;
} retain_sampler_options;

/// For the vocabulary of `model`. After this it allocates nothing.
retain_status retain_sampler_create(const retain_model* model,
                                    const retain_sampler_options* options,
                                    retain_sampler** sampler);
void retain_sampler_destroy(retain_sampler* sampler);

/// Draws a token from `logits`, whose `count` is the vocabulary, and remembers it. A logit of −∞
/// bars its token.
retain_status retain_sampler_sample(retain_sampler* sampler, const float* logits, size_t count,
                                    retain_token* token);
/// Has it penalise tokens that it has not drawn, such as those of a prompt.
retain_status retain_sampler_remember(retain_sampler* sampler, const retain_token* tokens,
                                      size_t count);
/// Gives `to` the options and the place of `from`, as for a fork. They must have one vocabulary.
retain_status retain_sampler_copy(retain_sampler* to, const retain_sampler* from);

// ---- Streams: one sequence going through a model.

typedef struct retain_stream retain_stream;

enum { RETAIN_KEEP_NONE = -1 };

typedef struct retain_stream_options {
  size_t struct_size;
  /// If not NULL, the stream lies here, at any alignment, until it is destroyed.
  void* memory;
  size_t memory_size;
  int64_t form;
  int64_t undo;  ///< How many tokens can be taken back.
  /// Only for a model with `growth_per_token`: room for this many is made at once. By default the
  /// stream grows, to 1 GiB or a quarter of the machine's memory, which it cannot do in `memory`.
  int64_t token_limit;
  /// How many of the first tokens stay in sight beside a window, or RETAIN_KEEP_NONE. By default 4,
  /// unless the model was trained with that window.
  int64_t keep;
} retain_stream_options;

/// The `memory_size` that a stream of these options needs.
retain_status retain_stream_memory_size(const retain_model* model,
                                        const retain_stream_options* options, size_t* size);
retain_status retain_stream_create(const retain_model* model, const retain_stream_options* options,
                                   retain_stream** stream);
void retain_stream_destroy(retain_stream* stream);

/// Takes any number of tokens, none too. Unless `logits` is NULL, it then points to those of the
/// next token: [vocabulary], valid until the stream next changes, and NULL at the stream's start.
retain_status retain_stream_feed(retain_stream* stream, retain_context* context,
                                 const retain_token* tokens, size_t count, const float** logits);
/// The same for [float_count / width, width] floats, which take the place of the embedding's rows.
/// `hidden` is the state after the last, [width].
retain_status retain_stream_feed_vectors(retain_stream* stream, retain_context* context,
                                         const float* vectors, size_t float_count,
                                         const float** hidden);

/// For a model of frames: takes [count, input_dim] and writes [count, output_dim]. Both counts are
/// in floats, and must be exact. A frame that holds NaN or infinity, or could overflow the state,
/// is refused with its whole call, and that refusal allocates nothing. `outputs` may be `frames` if
/// output_dim ≤ input_dim, and must not overlap them otherwise.
retain_status retain_stream_predict(retain_stream* stream, retain_context* context,
                                    const float* frames, size_t float_count, float* outputs,
                                    size_t output_count);

/// Tokens or vectors, any number of them. A model of frames takes those as its vectors.
typedef struct retain_stream_item {
  retain_stream* stream;
  const retain_token* tokens;
  size_t token_count;
  const float* vectors;
  size_t float_count;  ///< Of all the vectors together.
} retain_stream_item;

/// One row of output for each item, after its last token, or one after every token.
enum { RETAIN_ROWS_LAST = 0, RETAIN_ROWS_EVERY = 1 };

/// What is left NULL is not computed. The counts are in floats, and must be exact.
typedef struct retain_stream_outputs {
  size_t struct_size;
  float* logits;  ///< [rows, vocabulary], or from frames [rows, output_dim]
  size_t logit_count;
  float* hidden;  ///< [rows, width]
  size_t hidden_count;
  int64_t rows;
} retain_stream_outputs;

/// Advances distinct streams of one model and one form, reading the weights once for all.
retain_status retain_stream_feed_batch(retain_context* context, const retain_stream_item* items,
                                       size_t count, const retain_stream_outputs* outputs);

retain_status retain_stream_get_progress(const retain_stream* stream, retain_progress* progress);
/// Forks `from` into `to`. They must have one model, form, undo and token limit.
retain_status retain_stream_copy(retain_stream* to, const retain_stream* from);
/// Takes back the last tokens or vectors, to the bit.
retain_status retain_stream_undo(retain_stream* stream, int64_t count);
retain_status retain_stream_reset(retain_stream* stream);

/// `sampler` may be NULL. If not, it is saved too.
retain_status retain_stream_save(const retain_stream* stream, const retain_sampler* sampler,
                                 const char* path);
retain_status retain_stream_save_buffer(const retain_stream* stream, const retain_sampler* sampler,
                                        void* bytes, size_t capacity, size_t* size);
/// It must have been saved from the same model. If a sampler was saved with it, `sampler`, unless
/// NULL, takes over that one's options and place, or else any recent tokens that were saved. The
/// file's notes are saved again with the stream; a session's held-back text and messages only until
/// the stream changes.
retain_status retain_stream_load(retain_stream* stream, retain_sampler* sampler, const char* path);
retain_status retain_stream_load_buffer(retain_stream* stream, retain_sampler* sampler,
                                        const void* bytes, size_t size);

// ---- Text. It is UTF-8, and what comes in need not end with a zero.

typedef struct retain_tokenizer retain_tokenizer;
typedef struct retain_encoder retain_encoder;
typedef struct retain_decoder retain_decoder;

/// From whatever retain_model_load accepts, or from a tokenizer.json or tokenizer.model itself.
retain_status retain_tokenizer_load(const char* path, retain_tokenizer** tokenizer);
/// From the bytes of a converted model, a tokenizer.json or a tokenizer.model.
retain_status retain_tokenizer_load_buffer(const void* bytes, size_t size,
                                           retain_tokenizer** tokenizer);
void retain_tokenizer_destroy(retain_tokenizer* tokenizer);

typedef struct retain_tokenizer_info {
  size_t struct_size;
  int64_t vocabulary;  ///< One more than the highest id.
  int64_t end_token;   ///< −1 if the tokenizer's files name none.
} retain_tokenizer_info;

retain_status retain_tokenizer_get_info(const retain_tokenizer* tokenizer,
                                        retain_tokenizer_info* info);

typedef struct retain_text_options {
  size_t struct_size;
  /// For encoding: the tokens with which this model begins a text come first. By default none do.
  const retain_model* begin_for;
  /// Not 0 if the text goes on from an earlier one. Some tokenizers otherwise put a space before
  /// it, and take that off again in decoding.
  int64_t continues;
} retain_text_options;

/// Fills `tokens`, and reports their number as the functions that save do.
retain_status retain_tokenizer_encode(const retain_tokenizer* tokenizer,
                                      const retain_text_options* options, const char* text,
                                      size_t length, retain_token* tokens, size_t capacity,
                                      size_t* count);

/// Tokenizes text as it arrives, cut anywhere, to the ids that the whole would get.
retain_status retain_encoder_create(const retain_tokenizer* tokenizer,
                                    const retain_text_options* options, retain_encoder** encoder);
void retain_encoder_destroy(retain_encoder* encoder);
/// Points to the tokens that are now certain, which are valid until the encoder next changes.
retain_status retain_encoder_push(retain_encoder* encoder, const char* text, size_t length,
                                  const retain_token** tokens, size_t* count);
/// The same for the rest. The encoder is then ready for another text.
retain_status retain_encoder_finish(retain_encoder* encoder, const retain_token** tokens,
                                    size_t* count);

/// Turns tokens into valid UTF-8 as they arrive. Special tokens and unused ids give no text.
retain_status retain_decoder_create(const retain_tokenizer* tokenizer,
                                    const retain_text_options* options, retain_decoder** decoder);
void retain_decoder_destroy(retain_decoder* decoder);
/// Points to the text that `token` completes, which ends with a zero and is valid until the decoder
/// next changes. `length` may be NULL.
retain_status retain_decoder_push(retain_decoder* decoder, retain_token token, const char** text,
                                  size_t* length);
/// The same with U+FFFD, if half a character is waiting. It is then ready for another text.
retain_status retain_decoder_finish(retain_decoder* decoder, const char** text, size_t* length);

// ---- Sessions: text in, text out, exactly as the command and the other bindings make it.

/// A stream with the begin token, a sampler, stop strings and the text that is held back. It holds
/// either one text, which `generate` continues, or a conversation, which `reply` continues.
typedef struct retain_session retain_session;

typedef struct retain_session_options {
  size_t struct_size;
  const char* system;  ///< The system prompt of a conversation, ending with a zero.
  const retain_stream_options* stream;  ///< Without `memory`.
  /// The most tokens to guess from earlier text, which changes no result: 0 to 32, or NULL for 8.
  const int64_t* draft;
} retain_session_options;

retain_status retain_session_create(const retain_model* model,
                                    const retain_session_options* options,
                                    retain_session** session);
/// Makes an independent copy.
retain_status retain_session_fork(const retain_session* session, retain_session** fork);
void retain_session_destroy(retain_session* session);

enum { RETAIN_NO_LIMIT = -1 };

/// They hold for one call. What is left NULL is as in the state that was loaded, if there was one;
/// or else as the model's generation_config.json has it; or else a temperature of 0.8, a new seed,
/// and no more.
///
///     retain_generate_options greedy = {sizeof greedy, .temperature = &(double){0}};
typedef struct retain_generate_options {
  size_t struct_size;
  const int64_t* max_tokens;  ///< Or RETAIN_NO_LIMIT. By default 200, and 2,048 for a reply.
  const double* repetition_penalty;
  const int64_t* repetition_window;
  const double* temperature;
  const int64_t* top_k;
  const double* top_p;
  const double* min_p;
  const uint64_t* seed;
  const char* const* stop;  ///< The text ends at any of these, which is left out.
  size_t stop_count;
  /// Not 0 if the text will go on in a later call or from a saved file. What may be the start of a
  /// stop string then stays held back after the last token.
  int64_t pause;
} retain_generate_options;

/// Adds `prompt` to the text. retain_session_next then gives what the model writes after it.
retain_status retain_session_generate(retain_session* session, retain_context* context,
                                      const char* prompt, size_t length,
                                      const retain_generate_options* options);
/// The same for the answer to a user's message, which stays text whatever special tokens it spells.
retain_status retain_session_reply(retain_session* session, retain_context* context,
                                   const char* message, size_t length,
                                   const retain_generate_options* options);
/// Computes the next piece, of whole characters, and points to it: it ends with a zero, and is
/// valid until the next call. After the last, `text` is NULL. `length` may be NULL.
retain_status retain_session_next(retain_session* session, retain_context* context,
                                  const char** text, size_t* length);
/// No more tokens are written. retain_session_next gives what was held back, and then NULL.
retain_status retain_session_cancel(retain_session* session);

/// Not yet; at an end token or a stop string; after `max_tokens`; by retain_session_cancel.
enum {
  RETAIN_ENDING_NONE = 0,
  RETAIN_ENDING_STOP = 1,
  RETAIN_ENDING_LENGTH = 2,
  RETAIN_ENDING_CANCELLED = 3
};

/// How far the last `generate` or `reply` has got.
typedef struct retain_generation {
  size_t struct_size;
  uint64_t position;    ///< Of the next token, in the whole text or conversation.
  int64_t tokens_read;  ///< Of the prompt. Those that earlier turns have read do not count.
  int64_t tokens_written;
  int64_t ending;
  uint64_t seed;
} retain_generation;

retain_status retain_session_get_generation(const retain_session* session,
                                            retain_generation* generation);
/// Takes back the last tokens of a text, and what was held back with them.
retain_status retain_session_undo(retain_session* session, int64_t count);
/// Goes back to how it was made.
retain_status retain_session_reset(retain_session* session);

retain_status retain_session_save(const retain_session* session, const char* path);
retain_status retain_session_save_buffer(const retain_session* session, void* bytes,
                                         size_t capacity, size_t* size);
/// From any saved stream or session of the same model.
retain_status retain_session_load(retain_session* session, const char* path);
retain_status retain_session_load_buffer(retain_session* session, const void* bytes, size_t size);

// ---- Scorers, which add up how surprised a model is by text of any length.

typedef struct retain_scorer retain_scorer;

typedef struct retain_scorer_options {
  size_t struct_size;
  const retain_stream_options* stream;  ///< Without `memory`.
  int64_t length;                       ///< If not 0, it starts afresh after so many tokens.
} retain_scorer_options;

retain_status retain_scorer_create(const retain_model* model, const retain_scorer_options* options,
                                   retain_scorer** scorer);
void retain_scorer_destroy(retain_scorer* scorer);

/// The first text gets the model's begin token. A text may come in parts, cut anywhere; `is_last`
/// is 0 for all but its last. After a failure, the total says how far it got.
retain_status retain_scorer_add_text(retain_scorer* scorer, retain_context* context,
                                     const char* text, size_t length, int is_last);
/// Takes ids as they are.
retain_status retain_scorer_add_tokens(retain_scorer* scorer, retain_context* context,
                                       const retain_token* tokens, size_t count);

typedef struct retain_score {
  size_t struct_size;
  int64_t tokens;         ///< Without the begin token.
  int64_t scored_tokens;  ///< Without a begin token, nothing predicts the first.
  int64_t bytes;          ///< Of text.
  double nats;            ///< −Σ ln p(token | all before it)
  double perplexity;      ///< NaN if no token has been scored.
  double bits_per_byte;   ///< NaN also if there was no text.
} retain_score;

retain_status retain_scorer_get_total(const retain_scorer* scorer, retain_score* total);
/// Counts from zero again. The text goes on.
retain_status retain_scorer_clear_total(retain_scorer* scorer);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif  // RETAIN_RETAIN_H_
