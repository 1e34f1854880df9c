// The operators on an NVIDIA GPU, from sm_80 on. Link retain::cuda. Every CUDA error is thrown as
// an Error; one that a kernel makes is thrown by a later call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "retain/attention.hpp"
#include "retain/retention.hpp"

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's own name

namespace retain::cuda {

namespace detail {
struct ContextData;
struct ResidentAttention;
struct ResidentOperator;
struct Slots;
}  // namespace detail

/// The same type as cudaStream_t. Null is the default stream.
using StreamHandle = CUstream_st*;

/// Whether the program is linked against the tests' emulator of a GPU, on which times mean nothing.
RETAIN_API bool is_emulated();

/// Scratch memory on the current device, and the CUDA stream that work is queued on. It serves any
/// operator of that device, for one caller at a time.
class RETAIN_API Context {
 public:
  /// Throws Error, saying what is missing, if this build or this machine cannot run CUDA.
  explicit Context(StreamHandle stream = nullptr);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  const std::string& device_name() const;

  /// Calls share the scratch, so order the new stream after the work that is queued on the old.
  void set_stream(StreamHandle stream);
  /// Waits for the stream. Throws Error, once, if a call with no State was given a bad g or β.
  void synchronize() const;

 private:
  friend struct detail::ContextData;
  std::unique_ptr<detail::ContextData> data_;
};

/// From one stream's array to the next one's, in elements.
struct StreamStrides {
  Index q = 0, k = 0, v = 0, out = 0, g = 0, beta = 0;
};

/// The arrays of one call. Every pointer is to device memory.
struct Batch {
  /// Those of the first stream, as in retain::Retention::run.
  View q = {}, k = {}, v = {};
  MutableView out = {};
  Index streams = 1;
  StreamStrides strides = {};
  /// [streams]: the slot that each advances, all distinct. A stream whose slot does not exist, as
  /// with −1, is passed over. If null, stream i advances slot i.
  const std::int32_t* slots = nullptr;
  /// [streams]: how many of its tokens each takes, from 0 to all. The rest of its `out` is left
  /// alone. If null, all.
  const std::int32_t* lengths = nullptr;
  /// Those of the first stream, if the spec asks for them.
  Gates gates = {};
};

class Retention;
class Attention;

struct StateOptions {
  Index slots = 1;
  std::uint64_t position = 0;  ///< Of the first token.
};

/// The states of some streams on the device, one in each slot, each with its own position. Its
/// functions wait for the context's stream.
///
/// Only the device sees a g or a β. A slot that is given one out of range, or NaN, stands still
/// from the start of that call, and gives NaN for its outputs. The next `position` or `download`
/// throws an Error that names the cause. After that, a reset or an upload, the slot goes on.
class RETAIN_API State {
 public:
  State(Context& context, const Retention& op, const StateOptions& options = {});
  State(State&&) noexcept;
  State& operator=(State&&) noexcept;
  ~State();

  Index slots() const;
  /// The device memory held, which never changes.
  std::size_t bytes() const;

  /// The position of the next token.
  std::uint64_t position(Context& context, Index slot = 0) const;
  /// Forgets everything.
  void reset(Context& context, Index slot = 0, std::uint64_t position = 0);
  /// Goes on from where a CPU state of the same spec stands, with its pending tokens.
  void upload(Context& context, const retain::State& from, Index slot = 0);
  /// The reverse, which leaves the slot untouched.
  void download(Context& context, retain::State& to, Index slot = 0) const;

 private:
  friend class Retention;
  std::unique_ptr<detail::Slots> data_;
};

/// retain::Retention on the context's device. It is immutable and cheap to copy.
///
/// A stream has the same bits in any batch whose arrays are aligned alike. In the chunkwise form, a
/// call of one token only reads the matrix, but for once in 16. Unless tensor cores take 16-bit
/// input, that form also has the same bits however the stream is cut, as the recurrent form has.
class RETAIN_API Retention {
 public:
  Retention(Context& context, const retain::Retention& op);

  const Spec& spec() const;

  /// Queues the work that advances the batch's slots. It neither allocates nor waits, and reads
  /// positions, slots and lengths on the device, so a CUDA graph can record and replay it. The
  /// context, the operator and the state must outlive the graph, and a replay must be ordered with
  /// the context's stream, whose scratch it uses.
  void run(Context& context, State& state, const Batch& batch, Form form = Form::chunkwise) const;
  /// The same from empty states, which it allocates and frees in the stream's order, so that it
  /// does not wait either. A stream with a bad g or β gives NaN, and Context::synchronize says so.
  void run(Context& context, const Batch& batch, Form form = Form::chunkwise) const;

 private:
  friend class State;
  std::shared_ptr<const detail::ResidentOperator> resident_;
};

struct CacheOptions {
  Index slots = 1;
  std::uint64_t position = 0;  ///< Of the first token.
  Index capacity = 0;  ///< With the causal mask, how many tokens fit. Other masks need none.
  /// Keys, once turned, and values are rounded to it. Tensor cores need it to be q's.
  DType dtype = DType::f32;
};

/// As State, for the keys and values that later queries can still see.
class RETAIN_API Cache {
 public:
  Cache(Context& context, const Attention& op, const CacheOptions& options = {});
  Cache(Cache&&) noexcept;
  Cache& operator=(Cache&&) noexcept;
  ~Cache();

  Index slots() const;
  std::size_t bytes() const;

  /// The position of the next token. Throws Error if the slot has overflowed since its last reset.
  std::uint64_t position(Context& context, Index slot = 0) const;
  void reset(Context& context, Index slot = 0, std::uint64_t position = 0);
  /// Goes on from where a CPU cache of the same spec and options stands. Throws Error if that holds
  /// more than the capacity.
  void upload(Context& context, const retain::Cache& from, Index slot = 0);
  /// The reverse, which leaves the slot untouched, and makes the room that `to` needs.
  void download(Context& context, retain::Cache& to, Index slot = 0) const;

 private:
  friend class Attention;
  std::unique_ptr<detail::Slots> data_;
};

/// retain::Attention on the context's device. A stream has the same bits in any batch, and unless
/// it runs on tensor cores however it is cut. It is immutable and cheap to copy.
class RETAIN_API Attention {
 public:
  Attention(Context& context, const retain::Attention& op);

  const Spec& spec() const;
  const AttentionOptions& options() const;

  /// As Retention::run. Only the device knows how full a causal cache is: a slot with no room for
  /// its tokens takes none of them, gives NaN for their outputs, and is marked as overflowed.
  void run(Context& context, Cache& cache, const Batch& batch) const;
  /// From empty caches, as Retention::run from empty states.
  void run(Context& context, const Batch& batch) const;

 private:
  friend class Cache;
  std::shared_ptr<const detail::ResidentAttention> resident_;
};

}  // namespace retain::cuda
