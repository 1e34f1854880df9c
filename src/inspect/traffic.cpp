#include "model/stream_masks.hpp"
#include "retain/inspect.hpp"

namespace retain {

Index bytes_per_step(const Stream& stream, Index streams, Index tokens) {
  using namespace detail;
  const ModelData& model = data_of(stream.model());
  const StreamMasks masks(model, stream.options().keep);
  Index bytes = bytes_of(model.input.weights) + bytes_of(model.head.weights);
  for (const NamedMatrix& matrix : model.matrices) {
    if (matrix.role == MatrixRole::layer || matrix.role == MatrixRole::gate) {
      bytes += bytes_of(weights_of(matrix.tensor));
    }
  }
  model.for_each_mixer([&](const Mixer& mixer) {
    bytes += streams * mixer.op->bytes_read(masks.of(mixer.place.layer), tokens);
  });
  return bytes;
}

}  // namespace retain
