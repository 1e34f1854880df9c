#pragma once

#include <string_view>

#include "cpu/kernels.hpp"
#include "cpu/quant.hpp"
#include "retain/context.hpp"

namespace retain::detail {

struct KernelSet {
  CodePath path;
  const cpu::Kernels* kernels;
  const cpu::QuantKernels* quant;
};

/// The path that ContextOptions::code_path describes. Throws Error if it cannot run here.
const KernelSet& choose_kernels(std::string_view requested);

}  // namespace retain::detail
