#include "text/pre_tokenizer.hpp"

#include "base/strings/utf8.hpp"
#include "text/byte_alphabet.hpp"

namespace retain::detail {

void Spacing::Stage::feed(std::string_view text, bool is_last, const NextStage& next) {
  const std::string& space = spacing_->space;
  std::string spaced;
  if (wants_prefix_ && !text.empty() && !text.starts_with(' ') && !text.starts_with(space)) {
    spaced = space;
  }
  wants_prefix_ = is_last ? spacing_->prefix == Prefix::always : wants_prefix_ && text.empty();
  append_replacing(text, " ", space, spaced);

  text = spaced;
  std::size_t done = 0;
  for (std::size_t from = 0; spacing_->splits_before_space; from = done + 1) {
    const std::size_t found = text.find(space, from);
    if (found == std::string_view::npos) break;
    next(text.substr(done, found - done), true);
    done = found;
  }
  next(text.substr(done), is_last);
}

void Respelling::feed(std::string_view text, bool is_last, const NextStage& next) const {
  next(is_back_to_bytes ? bytes_spelt_by(text).value_or("") : spelling_of_bytes(text), is_last);
}

PreTokenizer::Stage::Stage(const PreTokenizer& pre_tokenizer, bool is_at_start) {
  for (const auto& step : pre_tokenizer.steps) {
    if (const auto* spacing = std::get_if<Spacing>(&step)) {
      stages_.emplace_back(Spacing::Stage(*spacing, is_at_start));
    } else if (const auto* splitter = std::get_if<Splitter>(&step)) {
      stages_.emplace_back(Splitter::Stage(*splitter));
    } else {
      stages_.emplace_back(std::get<Respelling>(step));
    }
  }
}

std::size_t PreTokenizer::Stage::held_bytes() const {
  std::size_t held = 0;
  for (const auto& stage : stages_) {
    if (const auto* splitter = std::get_if<Splitter::Stage>(&stage)) held += splitter->held_bytes();
  }
  return held;
}

void PreTokenizer::Stage::feed_from(std::size_t step, std::string_view text, bool is_last,
                                    const NextStage& next) {
  if (step == stages_.size()) return next(text, is_last);
  const auto rest = [&](std::string_view part, bool ends) {
    feed_from(step + 1, part, ends, next);
  };
  std::visit([&](auto& stage) { stage.feed(text, is_last, std::cref(rest)); }, stages_[step]);
}

}  // namespace retain::detail
