// Finds where somebody else's result goes wrong, and a mistake that would give just that result.
#pragma once

#include <optional>
#include <string>

#include "check/diagnosis/sample.hpp"
#include "check/diagnosis/search.hpp"

namespace retain::detail {

// For results that differ by more than the tolerance.
Diagnosis diagnose_output(const Mismatch& output, const Truth& truth, const ShowShare& show);
Diagnosis diagnose_state(const Mismatch& state);

/// Ends what is said of a failure with no cause, if the case could have more gates than it has.
std::string ask_for_gates(const Case& inputs);

struct Screening {
  /// One that hides within the tolerance, and the right operator's error over its own.
  std::optional<Diagnosis> mistake = {};
  double gain = 0;
  /// Why the input cannot tell right from wrong.
  std::optional<std::string> doubt = {};
  /// What no input of this type and length could tell, or none with these gates.
  std::vector<std::string> notes = {};
};
/// For an output within the tolerance.
Screening screen(const Mismatch& output);

/// What overflowed, if that accounts for all the rows of an output that are not finite.
std::optional<std::string> explain_overflow(const Mismatch& output);
/// The same from where those rows lie, whether or not the others are right.
std::optional<std::string> explain_lost_rows(const Mismatch& output);

}  // namespace retain::detail
