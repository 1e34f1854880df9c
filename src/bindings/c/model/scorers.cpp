#include "bindings/c/model/handles.hpp"
#include "retain/scorer.hpp"

using namespace retain::c;
using retain::Scorer;

struct retain_scorer : Handle<Kind::scorer> {
  Scorer scorer;
};

retain_status retain_scorer_create(const retain_model* model, const retain_scorer_options* options,
                                   retain_scorer** scorer) {
  return guard(__func__, [&] {
    retain_scorer*& made = result(scorer, "scorer");
    const retain_scorer_options given = read(options, "options");
    retain::ScorerOptions chosen = {.stream = to_inner_stream_options(given.stream)};
    if (given.length != 0) chosen.length = given.length;
    Scorer fresh(handle(model, "model").model, chosen);
    made = new retain_scorer{{}, std::move(fresh)};
  });
}

void retain_scorer_destroy(retain_scorer* scorer) { delete scorer; }

retain_status retain_scorer_add_text(retain_scorer* scorer, retain_context* context,
                                     const char* text, size_t length, int is_last) {
  return guard(__func__, [&] {
    Scorer& ours = handle(scorer, "scorer").scorer;
    ours.add(handle(context, "context").context, to_text(text, length), is_last != 0);
  });
}

retain_status retain_scorer_add_tokens(retain_scorer* scorer, retain_context* context,
                                       const retain_token* tokens, size_t count) {
  return guard(__func__, [&] {
    Scorer& ours = handle(scorer, "scorer").scorer;
    ours.add(handle(context, "context").context,
             checked_tokens(tokens, count, ours.stream().model().info().vocabulary));
  });
}

retain_status retain_scorer_get_total(const retain_scorer* scorer, retain_score* total) {
  return guard(__func__, [&] {
    const retain::Score& ours = handle(scorer, "scorer").scorer.total();
    write({0, ours.tokens, ours.scored_tokens, ours.bytes, ours.nats, ours.perplexity(),
           ours.bits_per_byte()},
          total, "total");
  });
}

retain_status retain_scorer_clear_total(retain_scorer* scorer) {
  return guard(__func__, [&] { handle(scorer, "scorer").scorer.clear_total(); });
}
