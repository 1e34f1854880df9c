// What a case file says beside its q, k and v. All of it is used, or refused by name.
#pragma once

#include "check/case_file.hpp"
#include "formats/safetensors.hpp"

namespace retain::detail {

/// The metadata in which `retain apply` says where its final state stands.
constexpr const char* kFinalPosition = "final_position";

/// Fills in from the file whatever `options` leaves open. Throws Error for what no case has.
CaseSettings merge(CaseSettings options, const TensorFile& file);

/// Of any type of number.
std::vector<double> numbers_of(const Tensor& tensor);

}  // namespace retain::detail
