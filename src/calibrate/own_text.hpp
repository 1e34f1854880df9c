// Text that a model writes itself. It is the nearest thing to its training text that is at hand.
#pragma once

#include <functional>
#include <vector>

#include "retain/stream.hpp"

namespace retain::detail {

/// The tokens of one passage, which are whole passes.
constexpr Index kPassageTokens = Stream::kTokensPerPass;

/// [passages, kPassageTokens], or nothing if a logit is not finite. A passage depends only on its
/// number, the model and the code path. `on_written` is told the tokens since its last call.
std::vector<Token> write_passages(Context& context, const Model& model, Index passages,
                                  const std::function<void(Index)>& on_written);

}  // namespace retain::detail
