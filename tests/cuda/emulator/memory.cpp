// The address spaces, and the instructions that one lane reads and writes them with.
#include "cuda/emulator/memory.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "cuda/emulator/emulator.hpp"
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

void count_traffic(Word address, int bytes, Access access) {
  if (address < kGlobalWindow) return;
  (access == Access::read ? controls().bytes_loaded : controls().bytes_stored) += bytes;
}

/// Calls `visit(lane, memory)` for an access at the operand's address. The lanes mostly lie close
/// together, and then one look-up of their whole span serves for all.
template <class Visit>
void reach_each(Warp& warp, const Instruction& in, int operand, Lanes lanes, Access access,
                const Visit& visit) {
  const Register& addresses = warp.operand(in, operand);
  const Word offset = in.offsets[0];
  const int bytes = in.detail * in.type.bits / 8;
  const Word first = addresses[std::countr_zero(lanes)];
  std::int64_t below = 0;
  std::int64_t above = 0;
  Word strays = first + offset;
  for_each_lane(lanes, [&](int lane) {
    const auto apart = static_cast<std::int64_t>(addresses[lane] - first);
    below = std::min(below, apart);
    above = std::max(above, apart);
    strays |= apart;
  });
  constexpr std::int64_t kClose = 1 << 28;
  const bool is_tidy = below > -kClose && above < kClose && (strays & (bytes - 1)) == 0;
  char* span = is_tidy && !races::kAreSought
                   ? find(*warp.block, in.space, first + offset + below, above - below + bytes)
                   : nullptr;
  if (span != nullptr) {
    count_traffic(first, bytes * std::popcount(lanes), access);
    for_each_lane(lanes, [&](int lane) { visit(lane, span + (addresses[lane] - first - below)); });
  } else {
    for_each_lane(lanes, [&](int lane) {
      visit(lane, reach(warp, lane, in.space, addresses[lane] + offset, bytes, access));
    });
  }
}

template <class T>
void load(Warp& warp, const Instruction& in, Lanes lanes) {
  const int count = in.detail;
  std::array<Register*, 4> results = {};
  for (int i = 0; i < count; ++i) results[i] = &warp.operand(in, i);
  reach_each(warp, in, count, lanes, Access::read, [&](int lane, char* memory) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): a signed type extends its sign.
    for (int i = 0; i < count; ++i) (*results[i])[lane] = at<T>(memory, i);
  });
}

template <class T>
void store(Warp& warp, const Instruction& in, Lanes lanes) {
  const int count = in.detail;
  std::array<const Register*, 4> values = {};
  for (int i = 0; i < count; ++i) values[i] = &warp.operand(in, 1 + i);
  reach_each(warp, in, 0, lanes, Access::write, [&](int lane, char* memory) {
    for (int i = 0; i < count; ++i) at<T>(memory, i) = static_cast<T>((*values[i])[lane]);
  });
}

template <class Unsigned>
void choose_access(bool loads, Instruction& in) {
  in.run = in.type.kind == 's' ? load<std::make_signed_t<Unsigned>> : load<Unsigned>;
  if (!loads) in.run = store<Unsigned>;
}

Word increment(Word count, Word limit) { return count >= limit ? 0 : count + 1; }
Word add_to(Word old, Word term) { return old + term; }
Word set_bits(Word old, Word bits) { return old | bits; }

template <Word (*Change)(Word old, Word operand)>
void change_atomically(Warp& warp, const Instruction& in, Lanes lanes) {
  reach_each(warp, in, 1, lanes, Access::atomic, [&](int lane, char* memory) {
    auto& word = at<std::uint32_t>(memory, 0);
    const Word operand = in.type.extend(warp.operand(in, 2)[lane]);
    warp.operand(in, 0)[lane] = word;
    word = static_cast<std::uint32_t>(Change(word, operand));
  });
}

/// Atomics on floats are left out on purpose: their sums have no fixed order.
int decode_atomic(Opcode& op, Instruction& in) {
  if (op.take("inc")) in.run = change_atomically<increment>;
  if (op.take("add")) in.run = change_atomically<add_to>;
  if (op.take("or")) in.run = change_atomically<set_bits>;
  return in.run != nullptr && in.type.kind != 'f' && in.type.bits == 32 ? 3 : -1;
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
    for (int i = 0; i < 2; ++i) at<Word>(to, i) = ~Word{0};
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
        at<Word>(copy.to, i) = copy.from != nullptr ? at<Word>(copy.from, i) : 0;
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
  count_traffic(address, bytes, access);
  return memory;
}

int decode_memory(Opcode& op, Instruction& in) {
  if (op.is("cp")) return op.take("async") ? decode_copy(op, in) : -1;
  if (op.is("membar") && op.take("gl")) {
    in.run = [](Warp&, const Instruction&, Lanes) {};  // Blocks run one after another.
    return 0;
  }
  const std::vector<Type> types = op.take_types();
  if (types.size() != 1 || types[0].bits < 8) return -1;
  in.type = types[0];
  in.space = op.take("global")   ? Space::global
             : op.take("shared") ? Space::shared
             : op.take("param")  ? Space::param
                                 : Space::generic;
  if (op.is("cvta")) return decode_address_conversion(op, in);
  if (in.offsets.size() != 1) return -1;
  in.detail = op.take("v4") ? 4 : op.take("v2") ? 2 : 1;
  op.take("volatile");
  if (op.is("atom")) return decode_atomic(op, in);
  if (op.is("ld")) op.take("nc");
  for (const char* hint : {"ca", "cg", "cs", "L1::no_allocate"}) op.take(hint);
  if (in.type.bits == 8) choose_access<std::uint8_t>(op.is("ld"), in);
  if (in.type.bits == 16) choose_access<std::uint16_t>(op.is("ld"), in);
  if (in.type.bits == 32) choose_access<std::uint32_t>(op.is("ld"), in);
  if (in.type.bits == 64) choose_access<std::uint64_t>(op.is("ld"), in);
  return op.is("ld") || (op.is("st") && in.space != Space::param) ? in.detail + 1 : -1;
}

}  // namespace retain::emulator
