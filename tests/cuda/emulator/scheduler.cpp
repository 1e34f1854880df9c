// Runs a grid in the order that is hardest on a missing barrier: each warp goes on alone until it
// must wait for the others. Blocks and warps take turns from either end.
#include <algorithm>
#include <limits>

#include "cuda/emulator/emulator.hpp"
#include "cuda/emulator/machine.hpp"
#include "cuda/emulator/races.hpp"

namespace retain::emulator {
namespace {

constexpr int kNowhere = std::numeric_limits<int>::max();

[[noreturn]] void diverge(const Instruction& in) {
  throw Fault(cudaErrorIllegalInstruction,
              "divergent barrier: not every thread comes to " + in.text);
}

void send(Warp& warp, Lanes lanes, int instruction) {
  for_each_lane(lanes, [&](int lane) { warp.next[lane] = instruction; });
}

int earliest(const Warp& warp, Lanes lanes) {
  int first = kNowhere;
  for_each_lane(lanes, [&](int lane) { first = std::min(first, warp.next[lane]); });
  return first;
}

Lanes lanes_at(const Warp& warp, Lanes lanes, int instruction) {
  Lanes there = 0;
  for_each_lane(lanes, [&](int lane) { there |= Lanes{warp.next[lane] == instruction} << lane; });
  return there;
}

Lanes enabled(const Warp& warp, const Instruction& in, Lanes lanes) {
  if (in.guard < 0) return lanes;
  const Register& guard = warp.registers[in.guard];
  Lanes set = 0;
  for_each_lane(lanes, [&](int lane) { set |= static_cast<Lanes>(guard[lane] & 1) << lane; });
  return in.guard_is_negated ? lanes & ~set : set;
}

void execute(Warp& warp, const Instruction& in, Lanes lanes) {
  try {
    in.run(warp, in, lanes);
  } catch (const Fault& fault) {
    throw Fault(fault.code, fault.what() + (" in " + in.text));
  }
}

/// Runs lanes that are at one instruction, until they part, wait, or come to `rejoin`.
void run_together(const Program& program, Warp& warp, Lanes lanes, int at, int rejoin) {
  while (at < rejoin) {
    const Instruction& in = program.code.at(at);
    const Lanes on = enabled(warp, in, lanes);
    if (on == 0) {
      ++at;
    } else if (in.flow == Flow::next || (in.flow == Flow::warp && on == kAllLanes)) {
      execute(warp, in, on);
      ++at;
    } else if (in.flow == Flow::branch && on == lanes) {
      at = in.detail;
    } else {
      send(warp, lanes & ~on, at + 1);
      send(warp, on, in.flow == Flow::branch ? in.detail : at);
      if (in.flow != Flow::branch) warp.running &= ~on;
      if (in.flow == Flow::warp || in.flow == Flow::block) warp.waiting |= on;
      return;
    }
  }
  send(warp, lanes, at);
}

void resume(Warp& warp, int after) {
  send(warp, kAllLanes, after + 1);
  warp.running = kAllLanes;
  warp.waiting = 0;
}

/// Returns the barrier that the warp has come to, or kNowhere if it has ended.
int run_warp(const Program& program, Warp& warp) {
  while (true) {
    while (warp.running != 0) {
      if (controls().lanes_apart) {
        const int lane = std::countr_zero(warp.running);
        run_together(program, warp, Lanes{1} << lane, warp.next[lane], kNowhere);
      } else {
        const int at = earliest(warp, warp.running);
        const Lanes lanes = lanes_at(warp, warp.running, at);
        run_together(program, warp, lanes, at, earliest(warp, warp.running & ~lanes));
      }
    }
    const int at = earliest(warp, warp.waiting);
    if (at == kNowhere) return at;
    const Instruction& in = program.code[at];
    if (lanes_at(warp, warp.waiting, at) != kAllLanes) diverge(in);
    if (in.flow == Flow::block) return at;
    execute(warp, in, kAllLanes);
    resume(warp, at);
  }
}

void run_block(const Program& program, std::span<Warp> warps, bool backwards) {
  const int count = static_cast<int>(warps.size());
  for (int barrier = -1; barrier != kNowhere;) {
    for (Warp& warp : warps) resume(warp, barrier);
    for (int i = 0; i < count; ++i) {
      const int at = run_warp(program, warps[backwards ? count - 1 - i : i]);
      if (i > 0 && at != barrier) diverge(program.code[std::min(at, barrier)]);
      barrier = at;
    }
    races::meet(0, count * kLanes, barrier == kNowhere);
  }
}

void prepare(const Program& program, const Launch& launch, Warp& warp, int first_thread) {
  if (warp.registers.empty()) {
    warp.registers.resize(program.registers.size());
    for (std::size_t i = 0; i < warp.registers.size(); ++i) {
      warp.registers[i].fill(program.registers[i]);
    }
  }
  warp.first_thread = first_thread;
  for (int lane = 0; lane < kLanes; ++lane)
    warp.registers[thread_index][lane] = first_thread + lane;
  warp.registers[block_size].fill(launch.threads);
  warp.registers[grid_size].fill(launch.blocks);
}

}  // namespace

Controls& controls() {
  static Controls controls;
  return controls;
}

void run_grid(const Program& program, Launch launch, std::vector<Warp>& all_warps) {
  static unsigned launches = 0;
  const bool backwards = launches++ % 2 == 1;
  std::vector<char> shared(launch.shared_bytes);
  Block block = {shared, launch.parameters};
  all_warps.resize(std::max<std::size_t>(all_warps.size(), launch.threads / kLanes));
  const std::span warps = std::span(all_warps).first(launch.threads / kLanes);
  for (int i = 0; i < std::ssize(warps); ++i) prepare(program, launch, warps[i], i * kLanes);

  for (unsigned i = 0; i < launch.blocks; ++i) {
    std::ranges::fill(shared, '\xFF');
    for (Warp& warp : warps) {
      warp.block = &block;
      warp.registers[block_index].fill(backwards ? launch.blocks - 1 - i : i);
      for (auto& copies : warp.copies) copies.clear();
    }
    races::meet(0, static_cast<int>(launch.threads), true);
    run_block(program, warps, backwards != (i % 2 == 1));
  }
}

}  // namespace retain::emulator
