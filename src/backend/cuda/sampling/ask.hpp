#pragma once

#include "backend/cuda/step/recording.hpp"
#include "backend/question.hpp"
#include "ops/rows/activations.hpp"

namespace retain::cuda::detail {

/// Records one launch that answers the questions. `logits` are the rows from `first_row` on, and
/// the questions must all be about those. The answers are there once the step has run.
void ask(Recording& recording, const retain::detail::Activations& logits, Index first_row,
         const retain::detail::Questions& questions);

}  // namespace retain::cuda::detail
