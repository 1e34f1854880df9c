#include "bindings/c/model/handles.hpp"
#include "model/model_data.hpp"

namespace retain::c {
namespace {

SamplerOptions to_sampler_options(const retain_sampler_options& given) {
  SamplerOptions options = {.temperature = given.temperature,
                            .top_k = given.top_k,
                            .min_p = given.min_p,
                            .seed = given.seed};
  if (given.repetition_penalty != 0) options.repetition_penalty = given.repetition_penalty;
  if (given.repetition_window != 0) options.repetition_window = given.repetition_window;
  if (given.top_p != 0) options.top_p = given.top_p;
  return options;
}

}  // namespace

Sampler prepared(const Sampler& sampler, Index vocabulary) {
  Sampler ready = sampler;
  ready.sample(std::vector<float>(vocabulary));
  ready = sampler;  // Its vectors keep their capacity.
  return ready;
}

}  // namespace retain::c

using namespace retain::c;

retain_status retain_sampler_create(const retain_model* model,
                                    const retain_sampler_options* options,
                                    retain_sampler** sampler) {
  return guard(__func__, [&] {
    retain_sampler*& made = result(sampler, "sampler");
    const retain::Index vocabulary =
        retain::detail::for_text(handle(model, "model").model).info().vocabulary;
    retain::Sampler ready =
        prepared(retain::Sampler(to_sampler_options(read(options, "options"))), vocabulary);
    made = new retain_sampler{{}, std::move(ready), vocabulary};
  });
}

void retain_sampler_destroy(retain_sampler* sampler) { delete sampler; }

retain_status retain_sampler_sample(retain_sampler* sampler, const float* logits, size_t count,
                                    retain_token* token) {
  return guard(__func__, [&] {
    retain_token& drawn = at(token, "token");
    const retain::Index vocabulary = handle(sampler, "sampler").vocabulary;
    require(std::cmp_equal(count, vocabulary), "logits has a count of ", count,
            ", but the vocabulary of sampler is ", vocabulary);
    drawn = sampler->sampler.sample(array(logits, count, "logits"));
  });
}

retain_status retain_sampler_remember(retain_sampler* sampler, const retain_token* tokens,
                                      size_t count) {
  return guard(__func__, [&] {
    const auto known = checked_tokens(tokens, count, handle(sampler, "sampler").vocabulary);
    sampler->sampler.remember(known);
  });
}

retain_status retain_sampler_copy(retain_sampler* to, const retain_sampler* from) {
  return guard(__func__, [&] {
    require(handle(to, "to").vocabulary == handle(from, "from").vocabulary,
            "to and from differ in their vocabulary");
    to->sampler = prepared(from->sampler, to->vocabulary);
  });
}
