#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "text/stage.hpp"
#include "text/tokenizer_data.hpp"

namespace retain::detail {

/// The ids that Tokenizer::encode gives `text`, except that what is in `plain` stays text: no
/// special token is made of any part of it. The ranges are in order, and do not overlap.
std::vector<Token> encode_with_plain_ranges(const TokenizerData& data, std::string_view text,
                                            std::span<const ByteRange> plain);

}  // namespace retain::detail
