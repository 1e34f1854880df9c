// This machine's ceilings: `limits fma THREADS` prints float32 FLOP/s, `limits int8 THREADS` the
// operations/s of its vectors' int8 products, and `limits read THREADS` the bytes/s that it reads
// from main memory.
#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <string>

namespace {

#if defined(__AVX512F__)
constexpr int kBytes = 64;
#elif defined(__AVX__)
constexpr int kBytes = 32;
#else
constexpr int kBytes = 16;
#endif
using Vec = float __attribute__((vector_size(kBytes)));
using Ints = int __attribute__((vector_size(kBytes)));

/// Enough to hide the latency of two units on x86-64, and of four on AArch64.
constexpr int kChains = kBytes == 32 ? 12 : 24;
constexpr long kSteps = 10'000'000;

/// Keeps the compiler from knowing the inputs or dropping the results.
volatile float opaque = 1e-3F;

template <class Work>
double best_seconds(int repetitions, const Work& work) {
  double best = 1e9;
  for (int i = 0; i < repetitions; ++i) {
    const double start = omp_get_wtime();
#pragma omp parallel
    work();
    best = std::min(best, omp_get_wtime() - start);
  }
  return best;
}

double fma_peak(int threads) {
  const double seconds = best_seconds(7, [] {
    const Vec factor = Vec{} + opaque;
    Vec chains[kChains];
    for (Vec& chain : chains) chain = Vec{} + opaque;
    for (long step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
      for (Vec& chain : chains) chain = chain * factor + factor;
    }
    Vec sum = {};
    for (const Vec& chain : chains) sum += chain;
    if (sum[0] < 0) opaque = sum[0];
  });
  return 2.0 * threads * kSteps * kChains * kBytes / sizeof(float) / seconds;
}

/// Adds four products of bytes to each lane. It is assembly so that no product can be hoisted.
Ints add_products(Ints sums, [[maybe_unused]] Ints bytes) {
#if defined(__AVX512VNNI__)
  asm("vpdpbusd %1, %1, %0" : "+v"(sums) : "v"(bytes));
#elif defined(__AVXVNNI__)
  asm("%{vex%} vpdpbusd %1, %1, %0" : "+x"(sums) : "x"(bytes));
#elif defined(__AVX2__)
  Ints pairs;
  asm("vpmaddubsw %2, %2, %1; vpmaddwd %2, %1, %1; vpaddd %1, %0, %0"
      : "+v"(sums), "=&v"(pairs)
      : "v"(bytes));
#elif defined(__ARM_FEATURE_DOTPROD)
  asm("sdot %0.4s, %1.16b, %1.16b" : "+w"(sums) : "w"(bytes));
#else
  std::exit(std::puts("0") < 0);  // There is no such product, and so no peak.
#endif
  return sums;
}

double int8_peak(int threads) {
  const double seconds = best_seconds(7, [] {
    const Ints bytes = Ints{} + static_cast<int>(1e9F * opaque);
    Ints chains[kChains];
    // Only if every loop is unrolled do the chains stay in registers.
#pragma GCC unroll 24
    for (Ints& chain : chains) chain = Ints{} + static_cast<int>(opaque);
    for (long step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
      for (Ints& chain : chains) chain = add_products(chain, bytes);
    }
    Ints sum = {};
#pragma GCC unroll 24
    for (const Ints& chain : chains) sum ^= chain;
    if (sum[0] == 1) opaque = 0;
  });
  return 2.0 * threads * kSteps * kChains * kBytes / seconds;
}

/// Reads `bytes` at `Streams` places at once.
template <int Streams>
double read_in_streams(const Vec* data, long bytes) {
  // Streams that lie a power of two apart get in each other's way, and read up to a fifth less.
  const long length = (bytes / Streams / 64 - 17) * 64 / kBytes;
  const double seconds = best_seconds(2, [&] {
    Vec sums[Streams] = {};
#pragma omp for
    for (long i = 0; i < length; ++i) {
      for (int s = 0; s < Streams; ++s) sums[s] += data[s * length + i];
    }
    for (const Vec& sum : sums) {
      if (sum[0] < 0) opaque = 0;
    }
  });
  return static_cast<double>(Streams * length * kBytes) / seconds;
}

/// In huge pages, and in as many streams as suit this processor best.
double read_bandwidth() {
  constexpr long kSize = 1L << 30;
  constexpr long kHugePage = 2L << 20;
  auto* data = static_cast<Vec*>(operator new (kSize, std::align_val_t{kHugePage}));
  madvise(data, kSize, MADV_HUGEPAGE);
#pragma omp parallel for
  for (long i = 0; i < kSize / kBytes; ++i) data[i] = Vec{} + 1.F;
  const double best = std::max({read_in_streams<1>(data, kSize), read_in_streams<2>(data, kSize),
                                read_in_streams<3>(data, kSize), read_in_streams<4>(data, kSize),
                                read_in_streams<6>(data, kSize), read_in_streams<12>(data, kSize)});
  operator delete (data, std::align_val_t{kHugePage});
  return best;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return std::fputs("usage: limits fma|int8|read THREADS\n", stderr), 2;
  const int threads = std::stoi(argv[2]);
  omp_set_num_threads(threads);
  const std::string name = argv[1];
  const auto peak = name == "fma" ? fma_peak : int8_peak;
  std::printf("%.0f\n", name == "read" ? read_bandwidth() : peak(threads));
}
