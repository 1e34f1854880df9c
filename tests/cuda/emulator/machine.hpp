// A decoded kernel, and the block of threads that runs it.
#pragma once

#include <driver_types.h>

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace retain::emulator {

using Word = std::uint64_t;
using Lanes = std::uint32_t;  ///< One bit for each.
constexpr int kLanes = 32;
constexpr Lanes kAllLanes = ~Lanes{0};

/// What a GPU would report, or what this one cannot run.
struct Fault : std::runtime_error {
  Fault(cudaError_t code, const std::string& what) : std::runtime_error(what), code(code) {}
  cudaError_t code;
};

/// A value in each lane. Bits above those of the type that it is read as mean nothing.
struct alignas(64) Register : std::array<Word, kLanes> {};

struct Type {
  char kind = 'b';  ///< 'b', 'u', 's' or 'f'. A predicate is one bit of 'b'.
  int bits = 0;

  /// To 64 bits, with the sign if there is one.
  Word extend(Word value) const {
    const Word top = Word{1} << (bits - 1);
    const Word sign = kind == 's' ? top : 0;
    return ((value & (2 * top - 1)) ^ sign) - sign;
  }
};

enum class Space { generic, global, shared, param };

enum class Flow {
  next,
  branch,
  exit,
  warp,  ///< It runs once all 32 lanes have come to it.
  block  ///< A barrier.
};

struct Warp;

struct Instruction {
  void (*run)(Warp&, const Instruction&, Lanes) = nullptr;
  Flow flow = Flow::next;
  std::vector<int> operands;  ///< Registers, with vectors spelt out. Constants have registers too.
  std::vector<std::int64_t> offsets;  ///< One for each [address].
  int guard = -1;
  bool guard_is_negated = false;
  Type type;    ///< The first that it names.
  Type source;  ///< The last.
  Space space = Space::generic;
  bool flushes = false;
  std::optional<int> rounding;  ///< As in <cfenv>, unless it is to the nearest.
  int detail = 0;               ///< A vector's length, a branch's target, or the like.
  std::string text;
};

// The first registers of every kernel. Only grids of one dimension are modelled.
enum Special { thread_index, block_size, block_index, grid_size, special_count };

struct Program {
  struct Parameter {
    std::size_t offset, bytes;
  };

  std::vector<Instruction> code;
  std::vector<Parameter> parameters;
  std::vector<Word> registers;  ///< What each starts as.
  unsigned most_threads = 1024;
};

struct Block {
  std::span<char> shared;
  std::span<char> parameters;
};

struct Warp {
  struct Copy {
    char* to;
    char* from;  ///< Null for zeros.
    int group;
  };

  Register& operand(const Instruction& instruction, int index) {
    return registers[instruction.operands[index]];
  }

  Block* block = nullptr;
  int first_thread = 0;
  std::vector<Register> registers;
  std::array<int, kLanes> next = {};  ///< Each lane's instruction.
  Lanes running = 0, waiting = 0;
  std::array<std::vector<Copy>, kLanes> copies;  ///< Begun by cp.async, and not yet waited for.
  std::array<int, kLanes> groups = {};           ///< Of those, committed so far.
};

template <class Visit>
void for_each_lane(Lanes lanes, const Visit& visit) {
  if (lanes == kAllLanes) {
    for (int lane = 0; lane < kLanes; ++lane) visit(lane);
  } else {
    for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
  }
}

inline float as_float(Word word) { return std::bit_cast<float>(static_cast<std::uint32_t>(word)); }
inline Word as_word(float value) { return std::bit_cast<std::uint32_t>(value); }

struct Launch {
  unsigned blocks, threads;
  std::size_t shared_bytes;
  std::vector<char> parameters;
};

/// Runs every block, one after another. `warps` keeps registers from one launch to the next.
void run_grid(const Program& program, Launch launch, std::vector<Warp>& warps);

}  // namespace retain::emulator
