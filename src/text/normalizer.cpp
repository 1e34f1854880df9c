#include "text/normalizer.hpp"

#include <algorithm>

#include "text/unicode.hpp"

namespace retain::detail {
namespace {

/// Sorting accents takes quadratic time, so a longer run of them is normalised in parts.
constexpr std::size_t kLongestCluster = 512;

/// The length of the first character and of those attached to it. An invalid byte stands alone.
std::size_t cluster_length(std::string_view text) {
  std::size_t length = first_character(text).length;
  while (length > 0 && length < kLongestCluster) {
    const Character next = first_character(text.substr(length));
    if (!can_attach(next)) break;
    length += next.length;
  }
  return std::max<std::size_t>(length, 1);
}

}  // namespace

std::string Normalizer::apply(std::string_view stretch) const {
  std::string result;
  Stage(*this, true).feed(stretch, true, [&](std::string_view text, bool) { result += text; });
  return result;
}

std::string Normalizer::Stage::compose(std::string_view text, bool is_last) {
  held_ += text;
  std::string composed;
  std::string_view rest = held_;
  while (!rest.empty()) {
    const std::size_t length = cluster_length(rest);
    if (length == rest.size() && !is_last) break;
    if (length == 1) {
      composed += rest[0];
    } else {
      append_nfc(rest.substr(0, length), composed);
    }
    rest.remove_prefix(length);
  }
  held_.erase(0, held_.size() - rest.size());
  return composed;
}

void Normalizer::Stage::feed(std::string_view text, bool is_last, const NextStage& next) {
  std::string composed;
  if (normalizer_->is_nfc) text = composed = compose(text, is_last);
  std::string result = is_at_start_ && !text.empty() ? normalizer_->prefix : "";
  append_replacing(text, " ", normalizer_->space, result);
  is_at_start_ = is_last || (is_at_start_ && text.empty());
  next(result, is_last);
}

}  // namespace retain::detail
