#include <algorithm>

#include "model/stream_masks.hpp"
#include "retain/inspect.hpp"

namespace retain {
namespace {

using namespace detail;

/// Of a layer's state matrices, or of the keys and values that it sees on average after `tokens`.
Index remembered_bytes(const StreamMasks& masks, Index layer, Index tokens) {
  const Mixer& mixer = masks.model().layers[layer].mixer;
  const Shape& shape = mixer.op->spec().shape;
  if (mixer.op->attention_options() == nullptr) {
    return shape.heads * shape.key_dim * shape.value_dim * Index{sizeof(float)};
  }
  const Reach options = *masks.of(layer);
  const Index seen = options.mask == Mask::causal   ? tokens
                     : options.mask == Mask::window ? options.keep + options.block
                                                    : options.block * 3 / 2;
  return std::min(tokens, seen) * mixer.op->bytes_per_token();
}

}  // namespace

Index bytes_per_step(const Stream& stream, Index streams, Index tokens) {
  const ModelData& model = data_of(stream.model());
  const StreamMasks masks(model, stream.options().keep);
  Index bytes = bytes_of(model.head);
  for (const NamedMatrix& matrix : model.matrices) {
    if (matrix.role == MatrixRole::layer) bytes += bytes_of(weights_of(matrix.tensor));
  }
  for (Index layer = 0; layer < model.info().layers; ++layer) {
    bytes += streams * remembered_bytes(masks, layer, tokens);
  }
  return bytes;
}

}  // namespace retain
