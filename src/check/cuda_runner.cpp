#include "check/runner.hpp"
#include "core/fail.hpp"

namespace retain::detail {

std::unique_ptr<Runner> make_cuda_runner() { fail("this build has no CUDA backend"); }

}  // namespace retain::detail
