// libFuzzer's entry points. RETAIN_FUZZ_TARGET names the target, whose seeds are written into the
// folder that RETAIN_FUZZ_CORPUS names. Without those, it lists the targets.
#include <cstdio>
#include <cstdlib>

#include "fuzz/mutate.hpp"
#include "fuzz/targets.hpp"
#include "support/files.hpp"

using namespace retain::test;

namespace {

const FuzzTarget* target = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t most);

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  const char* name = std::getenv("RETAIN_FUZZ_TARGET");
  for (const FuzzTarget& known : fuzz_targets()) {
    if (name != nullptr && known.name == name) target = &known;
  }
  if (target == nullptr) {
    for (const FuzzTarget& known : fuzz_targets()) std::puts(std::string(known.name).c_str());
    std::exit(name == nullptr ? 0 : 2);
  }
  if (const char* corpus = std::getenv("RETAIN_FUZZ_CORPUS")) {
    int number = 0;
    for (const std::string& seed : target->seeds()) {
      write_file(fs::path(corpus) / ("seed-" + std::to_string(number++)), seed);
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    target->run({data, size});
  } catch (const retain::Error&) {
    return 0;  // A refusal is a right answer.
  }
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t most,
                                               unsigned seed) {
  return mutate({data, size}, most, seed, LLVMFuzzerMutate).copy(data, most);
}
// NOLINTEND(readability-identifier-naming)
