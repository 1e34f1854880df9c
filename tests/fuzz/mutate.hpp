#pragma once

#include <string>

namespace retain::test {

/// Changes `size` bytes in place, in room for `most`, and gives their new number.
using ByteMutator = std::size_t (*)(char* data, std::size_t size, std::size_t most);

/// A changed copy of `input`, of about `most` bytes at most. Changing bytes at random seldom gets
/// past a JSON parser, so JSON, alone or as a safetensors header, is mostly changed as a tree.
std::string mutate(std::string input, std::size_t most, unsigned seed, ByteMutator byte_mutator);

}  // namespace retain::test
