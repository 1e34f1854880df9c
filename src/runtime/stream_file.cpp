#include "runtime/stream_file.hpp"

#include <algorithm>

#include "runtime/fingerprint.hpp"
#include "runtime/saved_angles.hpp"
#include "runtime/saved_masks.hpp"

namespace retain::detail {
namespace {

StateOwner owner_of(const Model& model) {
  return {"model", model.fingerprint(), tokenizer_fingerprint_of(model)};
}

/// The name of a layer's θ.
std::string angles_name(const Model& model, Index layer) {
  return concat(layer_prefix(layer), data_of(model).layers[layer].mixer.op->memory_name(),
                ".theta");
}

}  // namespace

StateWriter write_stream(StreamData& stream) {
  const Model& model = stream.model;
  StateWriter file(owner_of(model));
  file.add_number("position", stream.position());
  for (Index i = 0; i < model.info().layers; ++i) {
    if (i == 0 || model.spec(i).theta != model.spec(i - 1).theta ||
        model.spec(i).shape.heads != model.spec(i - 1).shape.heads) {
      write_angles(file, angles_name(model, i), model.spec(i));
    }
  }
  stream.memory.save(file);
  const std::span<const float> hidden = stream.last_hidden();
  file.add("hidden", {std::ssize(hidden)}, std::vector(hidden.begin(), hidden.end()));
  return file;
}

StreamData read_stream(const StateReader& file, const StreamData& stream) {
  file.require_owner(owner_of(stream.model));
  const auto position = file.number<std::uint64_t>("position");
  StreamData loaded = with_saved_masks(file, stream);
  const Model& model = loaded.model;
  loaded.make_room(position);
  Index with_angles = 0;
  for (Index i = 0; i < model.info().layers; ++i) {
    if (file.file().find(angles_name(model, i)) != nullptr) with_angles = i;
    require_same_angles(file, angles_name(model, with_angles), model.spec(i));
  }
  loaded.memory.load(file);
  std::ranges::copy(file.get<float>("hidden", {model.info().width}), loaded.last_hidden().begin());
  return loaded;
}

}  // namespace retain::detail
