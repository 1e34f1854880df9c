#include <limits>

#include "bindings/c/model/handles.hpp"
#include "runtime/frames.hpp"

namespace retain::c {
namespace {

static_assert(static_cast<int>(OutputRows::every) == RETAIN_ROWS_EVERY);

std::unique_ptr<retain_stream> make_stream(const retain_model& model,
                                           const retain_stream_options& given, bool is_placed) {
  require(!is_placed || model.model.backend() == Backend::cpu,
          "a stream of a model on a GPU lies in the GPU's memory, and cannot lie in the caller's");
  StreamOptions options = to_stream_options(given);
  Stream stream(model.model, options);
  require(!is_placed || !stream.token_limit() || options.token_limit > 0,
          "options.token_limit must be set, since this model keeps every token and a stream cannot "
          "grow in the caller's memory; or give the model a window or blocks");
  // One that runs for ever may have to grow first.
  const bool takes_all_room = !stream.token_limit() && (is_placed || options.token_limit > 0);
  if (!stream.token_limit()) options.token_limit = 0;
  stream.reserve_tokens(takes_all_room ? std::numeric_limits<Index>::max() : options.token_limit);
  return std::make_unique<retain_stream>(std::move(stream), options, is_placed);
}

StreamItem to_item(const retain_stream_item& item) {
  Stream& stream = handle(item.stream, "stream").stream;
  const detail::ModelData& model = detail::data_of(stream.model());
  if (item.token_count > 0) detail::for_text(stream.model());
  const StreamItem ours = {&stream,
                           checked_tokens(item.tokens, item.token_count, model.info().vocabulary),
                           array(item.vectors, item.float_count, "vectors")};
  if (const std::optional<Index> limit = stream.token_limit()) {
    require_token_room("stream", static_cast<Index>(stream.position()),
                       std::ssize(ours.tokens) + std::ssize(ours.vectors) / model.input_width(),
                       *limit);
  }
  return ours;
}

/// A pointer without its count would otherwise mean that nothing is wanted.
std::span<float> to_output(float* data, std::size_t count, const char* name, bool has_rows) {
  require(data == nullptr || count > 0 || !has_rows, name, " is set, but its count is 0");
  return array(data, count, name);
}

const float* first_of(std::span<const float> floats) {
  return floats.empty() ? nullptr : floats.data();
}

}  // namespace

StreamOptions to_stream_options(const retain_stream_options& given) {
  StreamOptions options = {to_form(given.form, "options.form"), given.undo, given.token_limit};
  if (given.keep != 0) options.keep = given.keep == RETAIN_KEEP_NONE ? 0 : given.keep;
  return options;
}

StreamOptions to_inner_stream_options(const retain_stream_options* given) {
  const retain_stream_options whole = read(given, "options.stream");
  require(whole.memory == nullptr, "options.stream.memory is set, but only a stream lies there");
  return to_stream_options(whole);
}

}  // namespace retain::c

using namespace retain::c;
using retain::Stream;
using retain::StreamItem;

retain_status retain_stream_memory_size(const retain_model* model,
                                        const retain_stream_options* options, size_t* size) {
  return guard(__func__, [&] {
    at(size, "size") =
        measure([&] { make_stream(handle(model, "model"), read(options, "options"), true); });
  });
}

retain_status retain_stream_create(const retain_model* model, const retain_stream_options* options,
                                   retain_stream** stream) {
  return guard(__func__, [&] {
    retain_stream*& made = result(stream, "stream");
    const retain_stream_options chosen = read(options, "options");
    made = place(chosen, "retain_stream_memory_size", [&](const retain::detail::Arena* arena) {
      return make_stream(handle(model, "model"), chosen, arena != nullptr);
    });
  });
}

void retain_stream_destroy(retain_stream* stream) { delete stream; }

retain_status retain_stream_feed(retain_stream* stream, retain_context* context,
                                 const retain_token* tokens, size_t count, const float** logits) {
  return guard(__func__, [&] {
    const StreamItem item = to_item({stream, tokens, count, nullptr, 0});
    retain::Context& resources = handle(context, "context").context;
    if (logits == nullptr) {
      Stream::feed_batch(resources, {&item, 1});
    } else {
      *logits = first_of(item.stream->feed(resources, item.tokens));
    }
    stream->has_moved |= count > 0;
  });
}

retain_status retain_stream_feed_vectors(retain_stream* stream, retain_context* context,
                                         const float* vectors, size_t float_count,
                                         const float** hidden) {
  return guard(__func__, [&] {
    const StreamItem item = to_item({stream, nullptr, 0, vectors, float_count});
    const auto last = item.stream->feed_vectors(handle(context, "context").context, item.vectors);
    if (hidden != nullptr) *hidden = first_of(last);
    stream->has_moved |= float_count > 0;
  });
}

retain_status retain_stream_predict(retain_stream* stream, retain_context* context,
                                    const float* frames, size_t float_count, float* outputs,
                                    size_t output_count) {
  std::optional<retain::detail::FrameFault> fault;
  const retain_status status = guard(__func__, [&] {
    Stream& ours = handle(stream, "stream").stream;
    const auto given = array(frames, float_count, "frames");
    // A sensor may send such a frame at any time, and throwing would take the heap.
    fault = find_fault(retain::detail::data_of(retain::detail::for_frames(ours.model())), given);
    if (fault) return;
    const StreamItem item = to_item({stream, nullptr, 0, frames, float_count});
    ours.predict(handle(context, "context").context, item.vectors,
                 array(outputs, output_count, "outputs"));
    stream->has_moved |= float_count > 0;
  });
  return fault ? report(RETAIN_ERROR_ARGUMENT, __func__, fault->data()) : status;
}

retain_status retain_stream_feed_batch(retain_context* context, const retain_stream_item* items,
                                       size_t count, const retain_stream_outputs* outputs) {
  return guard(__func__, [&] {
    const std::span<const retain_stream_item> given = array(items, count, "items");
    const auto batch = handle(context, "context").translate<StreamItem>(count, [&](std::size_t i) {
      return to_item(given[i]);
    });
    const retain_stream_outputs wanted = read(outputs, "outputs");
    const auto rows = to_enum(wanted.rows, retain::OutputRows::every, "outputs.rows");
    const bool has_rows = std::ranges::any_of(batch, [&](const StreamItem& item) {
      return rows == retain::OutputRows::last || !item.tokens.empty() || !item.vectors.empty();
    });
    Stream::feed_batch(
        context->context, batch,
        {rows, to_output(wanted.logits, wanted.logit_count, "outputs.logits", has_rows),
         to_output(wanted.hidden, wanted.hidden_count, "outputs.hidden", has_rows)});
    for (const retain_stream_item& item : given) {
      item.stream->has_moved |= item.token_count + item.float_count > 0;
    }
  });
}

retain_status retain_stream_get_progress(const retain_stream* stream, retain_progress* progress) {
  return guard(__func__, [&] {
    const Stream& ours = handle(stream, "stream").stream;
    write({0, ours.position(), ours.undoable(), ours.token_limit().value_or(0)}, progress,
          "progress");
  });
}

retain_status retain_stream_copy(retain_stream* to, const retain_stream* from) {
  return guard(__func__, [&] {
    require(&handle(to, "to").stream.model().info() == &handle(from, "from").stream.model().info(),
            "to and from belong to different models");
    require(to->options.form == from->options.form && to->options.undo == from->options.undo &&
                to->options.token_limit == from->options.token_limit,
            "to and from differ in form, undo or token_limit");
    assign(*to, from->stream);
    to->loaded = from->loaded;
    to->has_moved = from->has_moved;
  });
}

retain_status retain_stream_undo(retain_stream* stream, int64_t count) {
  return guard(__func__, [&] {
    require_undoable(count, handle(stream, "stream").stream.undoable());
    stream->stream.undo(count);
    stream->has_moved |= count > 0;
  });
}

retain_status retain_stream_reset(retain_stream* stream) {
  return guard(__func__, [&] {
    handle(stream, "stream").stream.reset();
    stream->has_moved = true;
  });
}
