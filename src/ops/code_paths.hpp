#pragma once

#include <cstddef>
#include <string_view>

#include "cpu/kernels.hpp"
#include "cpu/products/quant.hpp"
#include "retain/context.hpp"

namespace retain::detail {

struct KernelSet {
  CodePath path;
  const cpu::Kernels* kernels;
  std::size_t index = 0;  ///< Among the paths of this build.
};

/// The path that ContextOptions::code_path describes. Throws Error if it cannot run here.
const KernelSet& choose_kernels(std::string_view requested);

}  // namespace retain::detail
