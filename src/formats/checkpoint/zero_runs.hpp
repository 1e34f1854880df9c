// A download that stopped, or a failing disk, leaves zeros in a file of the right length. A model's
// own zeros follow its structure: whole tensors, rows, columns or blocks. Those others do not.
#pragma once

#include "formats/safetensors.hpp"

namespace retain::detail {

/// Throws Error at the first run of zeros that the model's structure does not explain. It looks at
/// runs of a page or more, and at a shorter one that ends the file.
void require_own_zeros(const TensorFile& weights);

}  // namespace retain::detail
