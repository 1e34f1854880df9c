#include "runtime/stream_file.hpp"

#include "runtime/fingerprint.hpp"
#include "runtime/saved_angles.hpp"
#include "runtime/saved_masks.hpp"

namespace retain::detail {
namespace {

StateOwner owner_of(const Model& model) {
  return {"model", model.fingerprint(), tokenizer_fingerprint_of(model)};
}

/// The name of a mixer's θ.
std::string angles_name(const Mixer& mixer) {
  return concat(mixer.place.prefix(), mixer.op->memory_name(), ".theta");
}

}  // namespace

StateWriter write_stream(StreamData& stream) {
  const Model& model = stream.model;
  StateWriter file(owner_of(model));
  file.add_number("position", stream.position());
  const Spec* before = nullptr;
  data_of(model).for_each_mixer([&](const Mixer& mixer) {
    const Spec& spec = mixer.op->spec();
    if (before == nullptr || spec.theta != before->theta ||
        spec.shape.heads != before->shape.heads) {
      write_angles(file, angles_name(mixer), spec);
    }
    before = &spec;
  });
  stream.memory.save(file);
  file.add("hidden", {model.info().width}, stream.hidden.read(stream.position()));
  return file;
}

StreamData read_stream(const StateReader& file, const StreamData& stream) {
  file.require_owner(owner_of(stream.model));
  const auto position = file.number<std::uint64_t>("position");
  StreamData loaded = with_saved_masks(file, stream);
  const Model& model = loaded.model;
  loaded.make_room(position);
  std::string latest;
  data_of(model).for_each_mixer([&](const Mixer& mixer) {
    const std::string name = angles_name(mixer);
    if (latest.empty() || file.file().find(name) != nullptr) latest = name;
    require_same_angles(file, latest, mixer.op->spec());
  });
  loaded.memory.load(file);
  loaded.hidden.write(position, file.get<float>("hidden", {model.info().width}));
  return loaded;
}

}  // namespace retain::detail
