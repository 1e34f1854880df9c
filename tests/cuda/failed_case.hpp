// What a GPU computed in a failed test, as a case that `retain check` diagnoses without one.
#pragma once

#include "retain/attention.hpp"
#include "support/files.hpp"

namespace retain::test {

/// `mask` is null for retention. The outcome becomes `expected` and `expected_state`.
TensorFile as_case(const Problem& problem, const AttentionOptions* mask, DType dtype,
                   const Outcome& outcome);

/// Under the name of the running test.
void save_failed_case(const TensorFile& file, const fs::path& folder);

}  // namespace retain::test
