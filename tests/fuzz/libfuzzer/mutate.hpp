#pragma once

#include <string>

namespace retain::test {

/// A changed copy of `input`, of about `most` bytes at most. Changing bytes at random seldom gets
/// past a JSON parser, so JSON, alone or as a safetensors header, is mostly changed as a tree.
std::string mutate(std::string input, std::size_t most, unsigned seed);

}  // namespace retain::test
