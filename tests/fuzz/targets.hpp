// Every parser that we wrote, as a function of bytes. tools/fuzz runs these under libFuzzer, and
// replay_test.cpp runs them on their seeds, on changed seeds, and on what once showed a fault.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace retain::test {

struct FuzzTarget {
  std::string_view name;
  /// Reads the input and uses the result. It may throw Error; anything else is a fault.
  void (*run)(std::string_view input);
  /// Inputs that it takes, made from tests/data.
  std::vector<std::string> (*seeds)();
};

std::span<const FuzzTarget> fuzz_targets();

}  // namespace retain::test
