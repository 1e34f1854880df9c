#include "generate/serving/prefix.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "generate/chat_prompts.hpp"
#include "runtime/cutting.hpp"

namespace retain::detail {

Scope Scope::of(const Stream& stream, const std::string& arithmetic, std::string_view tenant) {
  const ModelData& model = data_of(stream.model());
  const StreamOptions& options = stream.options();
  require(options.form != Form::parallel,
          "the parallel form's bits depend on how its input is cut, so it cannot be cached");
  std::string description = concat(arithmetic, " ", static_cast<int>(options.form), " ",
                                   options.undo, " ", options.token_limit);
  const StreamMasks masks(model, options.keep);
  for (Index layer = 0; layer < model.info().layers; ++layer) {
    if (const std::optional<Reach> reach = masks.of(layer)) {
      description +=
          concat(" ", static_cast<int>(reach->mask), ":", reach->keep, "+", reach->block);
    }
  }
  return {std::string(tenant), std::move(description), model.fingerprint.get()};
}

bool Prefix::can_be_cut() const {
  const StreamMasks masks(data_of(stream.model()), stream.options().keep);
  return std::ssize(tokens) <= longest_to_cut(masks);
}

std::size_t Prefix::bytes() const {
  const auto logits = static_cast<std::size_t>(stream.model().info().vocabulary);
  return stream.bytes() + logits * sizeof(float) + tokens.size() * sizeof(Token);
}

Index Match::length_for(const Prefix& prefix, std::span<const Token> prompt) {
  const Index common = common_length(prefix.tokens, prompt);
  if (common > 0 && prefix.can_be_cut()) return std::min<Index>(common, std::ssize(prompt) - 1);
  return common == std::ssize(prefix.tokens) ? common : 0;
}

void Match::apply(Stream& stream, Index room) const {
  if (length > 0 && prefix->can_be_cut()) return copy_start(stream, prefix->stream, length, room);
  if (length > 0) stream = prefix->stream;
  stream.reserve_tokens(room);
}

}  // namespace retain::detail
