#pragma once

#include <functional>
#include <span>

#include "model/model_data.hpp"
#include "model/stream_memory.hpp"

namespace retain::detail {

/// Is shown what a mixer is about to hand to its operator, for each segment. Only on the CPU.
using Observer = std::function<void(const Mixer& mixer, const RetentionItem& item)>;

/// The model's arithmetic, on at most a given number of rows at a time, on a device.
/// A row's bits do not depend on the other segments, nor on the number of threads.
class ForwardPass {
 public:
  /// Allocates, if the device has to grow. On the CPU nothing after this does, or throws.
  ForwardPass(const ModelData& model, Device& device, Index most_rows, Form form);

  /// Advances distinct streams, reading the weights once. Returns the hidden states after the final
  /// norm, [rows, width], segment after segment. They are the caller's until the next run.
  Activations run(std::span<const Segment> segments, const Observer& observer = {});
  /// The same in two halves. What is asked of the device between them joins the same step, and
  /// without the second a device that records has changed no stream.
  Activations start(std::span<const Segment> segments, const Observer& observer = {});
  void finish();

  /// Room for `count` hidden states, in place of those that `run` returned.
  Activations hidden_rows(Index count) const;

  /// From hidden states, their logits or outputs, [rows, output_width].
  void predict(const Activations& hidden, float* logits);

 private:
  /// The workspace's buffers, each as large as the widest activation. A name that repeats a number
  /// takes over a buffer whose content has been used up.
  enum Buffer {
    kResidual,
    kNormed,
    kQuery,
    kKey,
    kValue,
    kHeads,
    kGate,
    kPlainBuffers,
    kDecays = kPlainBuffers,
    kBetas,
    kStepped,
    kQueryAndGate,
    kGatedBuffers,
    kFrames = kNormed,
    kUp = kKey
  };

  /// The operator's inputs, and the output gate's. A gate that a mixer does without has no data.
  struct MixerInputs {
    Activations q;
    Activations k;
    Activations v;
    Activations g = {};
    Activations beta = {};
    Activations gate = {};
  };

  // forward.cpp
  Activations run_layers();
  template <class Sublayer>
  void add_residual(const Norm& norm, const Activations& x, const Sublayer& add_sublayer);
  void add_mixer(const Mixer& mixer, const Activations& h, const Activations& x);
  void add_feed_forward(const FeedForward& ffn, const Activations& h, const Activations& x);

  // forward_steps.cpp
  Activations embed();
  void embed_frames(const Activations& x);
  Projected into(Buffer buffer, const Activations& h, const Linear& linear) const;
  MixerInputs project_inputs(const Mixer& mixer, const Activations& h);
  void split_query(const Mixer& mixer, MixerInputs& inputs);
  void shape_input(const Projection& way, MixerPlace mixer, const Activations& y);
  void choose_gates(const Mixer& mixer, MixerInputs& inputs);
  void apply_output_gate(const Mixer& mixer, const MixerInputs& inputs, const Activations& y);
  void add_linear(const Activations& y, const Linear& linear, const Activations& x);
  Activations mix(const Mixer& mixer, const MixerInputs& inputs);
  Activations activations(Buffer buffer, Index count, Index width) const;

  const ModelData& model_;
  Device& device_;
  Form form_;
  Index buffer_floats_;
  float* workspace_;
  // Of the run in progress.
  Segments segments_;
  const Observer* observer_ = nullptr;
};

}  // namespace retain::detail
