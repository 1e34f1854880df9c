// The address spaces, and the instructions that one lane reads and writes them with.
#include "cuda/emulator/memory.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "cuda/emulator/parser.hpp"
#include "cuda/emulator/races.hpp"

namespace retain::emulator {
namespace {

// Where each space lies among generic addresses.
constexpr Word kGlobalWindow = Word{1} << 62;
constexpr Word kSharedWindow = Word{1} << 61;
constexpr Word kParameterWindow = Word{1} << 60;

constexpr std::size_t kDeviceBytes = std::size_t{16} << 30;
constexpr std::size_t kMostPoisonedBytes = 64 << 20;  // Past this, pages are left untouched.

#ifdef __SANITIZE_ADDRESS__
constexpr bool kChecksBounds = false;  // So that the sanitizer is a second opinion.
#else
constexpr bool kChecksBounds = true;
#endif

struct Allocation {
  Word address = 0;
  std::size_t bytes = 0;

  bool holds(Word first, std::size_t count) const {
    return count <= bytes && first - address <= bytes - count;
  }
};

/// By their addresses, downwards. It outlives any static object that frees memory.
auto& allocations = *new std::map<Word, Allocation, std::greater<>>;
Allocation last_found;

// NOLINTNEXTLINE(performance-no-int-to-ptr)
char* on_host(Word address) { return reinterpret_cast<char*>(address - kGlobalWindow); }

void require_aligned(Word address, int bytes) {
  if ((address & (bytes - 1)) != 0) throw Fault(cudaErrorMisalignedAddress, "misaligned access");
}

char* within(std::span<char> memory, Word offset, int bytes) {
  return !kChecksBounds || offset + bytes <= memory.size() ? memory.data() + offset : nullptr;
}

char* find(const Block& block, Space space, Word address, int bytes) {
  if (space == Space::generic && address < kGlobalWindow) {
    if (address < kParameterWindow) return nullptr;
    space = address >= kSharedWindow ? Space::shared : Space::param;
  }
  const auto offset = static_cast<std::uint32_t>(address);
  if (space == Space::shared) return within(block.shared, offset, bytes);
  if (space == Space::param) return within(block.parameters, offset, bytes);
  return kChecksBounds ? find_global(address, bytes) : on_host(address);
}

/// Of a fixed size, since a call to memcpy would be an access of the host's to ThreadSanitizer.
template <class T>
T& at(char* memory, int index) {
  return reinterpret_cast<T*>(memory)[index];
}

Word read(char* memory, int index, int bits) {
  if (bits == 32) return at<std::uint32_t>(memory, index);
  if (bits == 64) return at<std::uint64_t>(memory, index);
  return bits == 16 ? at<std::uint16_t>(memory, index) : at<std::uint8_t>(memory, index);
}

void write(char* memory, int index, int bits, Word value) {
  if (bits == 8) at<std::uint8_t>(memory, index) = value;
  if (bits == 16) at<std::uint16_t>(memory, index) = value;
  if (bits == 32) at<std::uint32_t>(memory, index) = value;
  if (bits == 64) at<std::uint64_t>(memory, index) = value;
}

char* reach_operand(Warp& warp, const Instruction& in, int operand, int lane, Access access) {
  return reach(warp, lane, in.space, warp.operand(in, operand)[lane] + in.offsets[0],
               in.detail * in.type.bits / 8, access);
}

void load(Warp& warp, const Instruction& in, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) {
    char* memory = reach_operand(warp, in, in.detail, lane, Access::read);
    for (int i = 0; i < in.detail; ++i) {
      warp.operand(in, i)[lane] = in.type.extend(read(memory, i, in.type.bits));
    }
  });
}

void store(Warp& warp, const Instruction& in, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) {
    char* memory = reach_operand(warp, in, 0, lane, Access::write);
    for (int i = 0; i < in.detail; ++i) {
      write(memory, i, in.type.bits, warp.operand(in, 1 + i)[lane]);
    }
  });
}

// Each gives the new value in memory, from the old one and an operand that are both extended.
using Change = Word (*)(Word old, Word operand, bool is_signed);

bool is_below(Word a, Word b, bool is_signed) {
  return is_signed ? static_cast<std::int64_t>(a) < static_cast<std::int64_t>(b) : a < b;
}

constexpr std::pair<const char*, Change> kChanges[] = {
    {"inc", [](Word count, Word limit, bool) { return count >= limit ? 0 : count + 1; }},
    {"add", [](Word old, Word term, bool) { return old + term; }},
    {"or", [](Word old, Word bits, bool) { return old | bits; }},
    {"exch", [](Word, Word other, bool) { return other; }},
    {"min", [](Word a, Word b, bool is_signed) { return is_below(a, b, is_signed) ? a : b; }},
    {"max", [](Word a, Word b, bool is_signed) { return is_below(a, b, is_signed) ? b : a; }}};

/// `red` is `atom` without a result.
void change_atomically(Warp& warp, const Instruction& in, Lanes lanes) {
  const int address = static_cast<int>(in.operands.size()) - 2;
  for_each_lane(lanes, [&](int lane) {
    char* memory = reach(warp, lane, in.space, warp.operand(in, address)[lane] + in.offsets[0],
                         in.type.bits / 8, Access::atomic);
    const Word old = in.type.extend(read(memory, 0, in.type.bits));
    const Word operand = in.type.extend(warp.operand(in, address + 1)[lane]);
    write(memory, 0, in.type.bits, kChanges[in.detail].second(old, operand, in.type.kind == 's'));
    if (address == 1) warp.operand(in, 0)[lane] = old;
  });
}

/// Atomics on floats are left out on purpose: their sums have no fixed order.
int decode_atomic(Opcode& op, Instruction& in) {
  in.run = change_atomically;
  for (in.detail = 0; in.detail < std::ssize(kChanges) && in.type.kind != 'f'; ++in.detail) {
    if (op.take(kChanges[in.detail].first)) return op.is("atom") ? 3 : 2;
  }
  return -1;
}

/// The destination holds NaN until the copy has been waited for.
void begin_copy(Warp& warp, const Instruction& in, Lanes lanes) {
  constexpr int kBytes = 16;
  for_each_lane(lanes, [&](int lane) {
    const auto operand = [&](int i) { return warp.operand(in, i)[lane]; };
    const auto wanted = static_cast<int>(operand(in.detail));
    if (operand(2) != kBytes || (wanted != 0 && wanted != kBytes)) {
      throw Fault(cudaErrorNotSupported, "only whole copies of 16 bytes are modelled");
    }
    char* to = reach(warp, lane, Space::shared, operand(0) + in.offsets[0], kBytes, Access::write);
    const Word source = operand(1) + in.offsets[1];
    require_aligned(source, kBytes);  // Even if it is not read.
    char* from =
        wanted == 0 ? nullptr : reach(warp, lane, Space::global, source, kBytes, Access::read);
    for (int i = 0; i < 2; ++i) write(to, i, 64, ~Word{0});
    warp.copies[lane].push_back({to, from, warp.groups[lane]});
  });
}

void commit_copies(Warp& warp, const Instruction&, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) { ++warp.groups[lane]; });
}

void wait_for_copies(Warp& warp, const Instruction& in, Lanes lanes) {
  if (in.operands.empty()) commit_copies(warp, in, lanes);
  for_each_lane(lanes, [&](int lane) {
    const int spared = in.operands.empty() ? 0 : static_cast<int>(warp.operand(in, 0)[lane]);
    std::erase_if(warp.copies[lane], [&](const Warp::Copy& copy) {
      if (copy.group >= warp.groups[lane] - spared) return false;
      races::note(warp.first_thread + lane, copy.to, 16, true);
      for (int i = 0; i < 2; ++i) {
        write(copy.to, i, 64, copy.from != nullptr ? read(copy.from, i, 64) : 0);
      }
      return true;
    });
  });
}

int decode_copy(Opcode& op, Instruction& in) {
  if (op.take_all({"cg", "shared", "global"}) && in.offsets.size() == 2) {
    in.run = begin_copy;
    in.detail = in.operands.size() == 4 ? 3 : 2;  // The operand that says how much is read.
    return in.detail + 1;
  }
  in.run = op.take("commit_group") ? commit_copies : wait_for_copies;
  if (in.run == commit_copies || op.take("wait_all")) return 0;
  return op.take("wait_group") ? 1 : -1;
}

template <Word Window>
void add_window(Warp& warp, const Instruction& in, Lanes lanes) {
  for_each_lane(lanes,
                [&](int lane) { warp.operand(in, 0)[lane] = warp.operand(in, 1)[lane] + Window; });
}

int decode_address_conversion(Opcode& op, Instruction& in) {
  const bool from_generic = op.take("to");
  in.run = add_window<0>;
  if (in.space == Space::shared) {
    in.run = from_generic ? add_window<-kSharedWindow> : add_window<kSharedWindow>;
  } else if (in.space == Space::param) {
    in.run = from_generic ? add_window<-kParameterWindow> : add_window<kParameterWindow>;
  }
  return 2;
}

}  // namespace

Word allocate_global(std::size_t bytes) {
  void* memory = nullptr;
  if (bytes > kDeviceBytes || posix_memalign(&memory, 256, bytes) != 0) return 0;
  std::fill_n(static_cast<char*>(memory), std::min(bytes, kMostPoisonedBytes), '\xFF');
  const Word address = reinterpret_cast<Word>(memory) + kGlobalWindow;
  allocations[address] = {address, bytes};
  return address;
}

bool free_global(Word address) {
  if (allocations.erase(address) == 0) return false;
  last_found = {};
  std::free(on_host(address));
  return true;
}

char* find_global(Word address, std::size_t bytes) {
  if (!last_found.holds(address, bytes)) {
    const auto below = allocations.lower_bound(address);
    if (below == allocations.end() || !below->second.holds(address, bytes)) return nullptr;
    last_found = below->second;
  }
  return on_host(address);
}

char* reach(const Warp& warp, int lane, Space space, Word address, int bytes, Access access) {
  require_aligned(address, bytes);
  char* memory = find(*warp.block, space, address, bytes);
  if (memory == nullptr) throw Fault(cudaErrorIllegalAddress, "access out of bounds");
  if (access != Access::atomic && space != Space::param) {
    races::note(warp.first_thread + lane, memory, bytes, access == Access::write);
  }
  return memory;
}

int decode_memory(Opcode& op, Instruction& in) {
  if (op.is("cp")) return op.take("async") ? decode_copy(op, in) : -1;
  if (op.is("membar") && op.take("gl")) {
    in.run = [](Warp&, const Instruction&, Lanes) {};  // Blocks run one after another.
    return 0;
  }
  const std::vector<Type> types = op.take_types();
  if (types.size() != 1) return -1;
  in.type = types[0];
  in.space = op.take("global")   ? Space::global
             : op.take("shared") ? Space::shared
             : op.take("param")  ? Space::param
                                 : Space::generic;
  if (op.is("cvta")) return decode_address_conversion(op, in);
  if (in.offsets.size() != 1) return -1;
  in.detail = op.take("v4") ? 4 : op.take("v2") ? 2 : 1;
  op.take("volatile");
  if (op.is("atom") || op.is("red")) return decode_atomic(op, in);
  if (op.is("ld")) op.take("nc");
  for (const char* hint : {"ca", "cg", "cs", "L1::no_allocate", "L2::128B"}) op.take(hint);
  in.run = op.is("ld") ? load : store;
  return op.is("ld") || (op.is("st") && in.space != Space::param) ? in.detail + 1 : -1;
}

}  // namespace retain::emulator
