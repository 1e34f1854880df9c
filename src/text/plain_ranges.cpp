// The chain of text/stage.hpp for a text that is whole, so that places can be followed through it.
#include "text/plain_ranges.hpp"

#include <algorithm>
#include <iterator>
#include <string>

#include "base/strings/utf8.hpp"

namespace retain::detail {
namespace {

struct MarkedText {
  std::string text;
  std::vector<ByteRange> plain;
};

/// `stretch` starts at `start` of the text that `plain` refers to.
MarkedText normalize_marked(const Normalizer& normalizer, std::string_view stretch,
                            std::size_t start, std::span<const ByteRange> plain) {
  MarkedText result;
  Normalizer::Stage stage(normalizer, true);
  const NextStage append = [&](std::string_view part, bool) { result.text += part; };
  std::size_t done = 0;
  const auto advance_to = [&](std::size_t place) {
    place = std::clamp(place, start, start + stretch.size()) - start;
    place = std::max(done, character_start(stretch, place));
    stage.feed(stretch.substr(done, place - done), false, append);
    done = place;
    std::size_t reached = result.text.size();
    Normalizer::Stage(stage).feed({}, true,
                                  [&](std::string_view held, bool) { reached += held.size(); });
    return reached;
  };
  for (const ByteRange range : overlapping(plain, {start, start + stretch.size()})) {
    const std::size_t begin = advance_to(range.begin);
    result.plain.push_back({begin, advance_to(range.end)});
  }
  stage.feed(stretch.substr(done), true, append);
  return result;
}

}  // namespace

std::vector<Token> encode_with_plain_ranges(const TokenizerData& data, std::string_view text,
                                            std::span<const ByteRange> plain) {
  std::vector<ByteRange> filled;
  std::ranges::copy_if(plain, std::back_inserter(filled),
                       [](ByteRange range) { return range.begin < range.end; });
  std::vector<Token> tokens;
  AddedTokens::Stage raw(data.added_to_raw, filled);
  PreTokenizer::Stage pre_tokenizer(data.pre_tokenizer, true);
  WordModel::Stage model(*data.model, true);
  const NextStage encode = [&](std::string_view part, bool ends) {
    model.feed(part, ends, tokens);
  };
  const NextStage split = [&](std::string_view part, bool ends) {
    pre_tokenizer.feed(part, ends, encode);
  };
  const NextStage normalize = [&](std::string_view stretch, bool) {
    const MarkedText marked =
        normalize_marked(data.normalizer, stretch, raw.stretch_start(), filled);
    AddedTokens::Stage(data.added_to_normalized, marked.plain)
        .feed(marked.text, true, split, tokens);
  };
  raw.feed(text, true, normalize, tokens);
  return tokens;
}

}  // namespace retain::detail
