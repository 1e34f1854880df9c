#include <algorithm>
#include <cmath>
#include <cstring>

#include "interrupt.hpp"
#include "options.hpp"
#include "retain/state_file.hpp"
#include "sight_note.hpp"

namespace retain::cli {
namespace {

/// Of the frames that are read at once, and of their outputs.
constexpr Index kPieceFloats = Index{1} << 16;

/// Takes frames through a stream, and writes their outputs.
class Predictor {
 public:
  /// `source` names the frames in messages. Without a `file`, outputs are printed as they are.
  Predictor(Context& context, Stream& stream, std::string source, std::optional<Index> feed,
            PredictionsWriter* file)
      : context_(context),
        stream_(stream),
        source_(std::move(source)),
        file_(file),
        piece_(std::min(feed.value_or(Stream::kTokensPerPass),
                        std::max<Index>(kPieceFloats / outputs_per_frame(), 1))) {}

  Index width() const { return stream_.model().info().input_dim; }

  /// All frames before one that is refused get their outputs, however they arrived.
  void push(std::span<const float> frames, Progress& progress) {
    const Index all = std::ssize(frames) / width();
    for (Index first = 0; first < all; first += piece_) {
      const Index count = std::min(piece_, all - first);
      const auto piece = frames.subspan(first * width(), count * width());
      if (!try_together(piece)) one_by_one(piece);
      progress.advance(count);
      sight_.follow(stream_);
    }
  }

 private:
  Index outputs_per_frame() const { return stream_.model().info().output_dim; }

  bool try_together(std::span<const float> frames) {
    const std::uint64_t before = stream_.position();
    try {
      predict(frames);
    } catch (const Error&) {
      if (stream_.position() != before) throw;
      return false;
    }
    write();
    return true;
  }

  void one_by_one(std::span<const float> frames) {
    for (; !frames.empty(); frames = frames.subspan(width())) {
      try {
        predict(frames.first(width()));
      } catch (const Error& error) {
        fail(source_, ", frame ", done_, ": ", error.what());
      }
      write();
    }
  }

  void predict(std::span<const float> frames) {
    const Index count = std::ssize(frames) / width();
    outputs_.resize(count * outputs_per_frame());
    stream_.predict(context_, frames, outputs_);
    done_ += count;
  }

  /// Fails at the first output that is not finite, once those before it are written.
  void write() const {
    const auto wrong = std::ranges::find_if_not(outputs_, [](float x) { return std::isfinite(x); });
    const Index right = (wrong - outputs_.begin()) / outputs_per_frame();
    const auto rows = std::span(outputs_).first(right * outputs_per_frame());
    if (file_ != nullptr) {
      file_->write(rows);
    } else {
      print({reinterpret_cast<const char*>(rows.data()), rows.size_bytes()});
    }
    const Index frame = done_ - std::ssize(outputs_) / outputs_per_frame() + right;
    require(wrong == outputs_.end(), source_, ", frame ", frame,
            ": the model's output is NaN or infinite; its state may have run away, as the delta "
            "rule's does without \"qk_norm\": \"l2\"");
  }

  Context& context_;
  Stream& stream_;
  std::string source_;
  PredictionsWriter* file_;
  Index piece_;
  Index done_ = 0;
  std::vector<float> outputs_;
  SightNote sight_;
};

/// A file's header would pass for numbers, and shift all that follow.
void refuse_header(std::string_view start) {
  const bool is_wave =
      start.size() >= 12 && start.starts_with("RIFF") && start.substr(8, 4) == "WAVE";
  require(!is_wave, "standard input is a WAV file, but must be raw float32");
  const bool is_safetensors =
      start.size() >= 10 && start.substr(4, 6) == std::string_view("\0\0\0\0{\"", 6);
  require(!start.starts_with("\x93NUMPY") && !start.starts_with("PK\3\4") && !is_safetensors,
          "standard input is a tensor file, but must be raw float32; name the file in place of -");
}

/// Each frame goes on as soon as it is whole, until the input ends or the run is interrupted.
void push_raw(detail::InputFile& input, Predictor& predictor, Progress& progress) {
  const std::size_t frame_bytes = predictor.width() * sizeof(float);
  std::vector<float> frames(std::max(kPieceFloats, predictor.width()));
  const std::span<char> bytes(reinterpret_cast<char*>(frames.data()),
                              frames.size() * sizeof(float));
  std::size_t held = 0;
  bool is_start = true;
  while (wait_for_input(input)) {
    const std::size_t arrived = input.read(bytes.subspan(held)).size();
    if (arrived == 0) {
      require(held == 0, input.name(), " ends ", detail::count_of(static_cast<Index>(held), "byte"),
              " into a frame, which must be ", predictor.width(), " float32 numbers, or ",
              frame_bytes, " bytes");
      return;
    }
    held += arrived;
    if (is_start) refuse_header({bytes.data(), held});
    const std::size_t whole = held - held % frame_bytes;
    is_start = is_start && whole == 0;
    predictor.push(std::span(frames).first(whole / sizeof(float)), progress);
    held -= whole;
    std::memmove(bytes.data(), bytes.data() + whole, held);
  }
}

std::vector<float> frames_in(const std::string& path, Index width) {
  try {
    return load_frames(path, width);
  } catch (const Error& error) {
    if (kind_of_file(path) != FileKind::other) throw;
    fail(error.what(), "; frames come as .npy, .npz, .pt or safetensors, or as raw float32 with -");
  }
}

struct Predict {
  std::string input;
  std::string output;
  std::optional<std::string> load_path;
  std::optional<std::string> save_path;
  ModelFlag model;
  RunFlags run;

  void predict(Context& context, Stream& stream) const {
    const ModelInfo& info = stream.model().info();
    const bool is_raw = input == "-";
    const std::vector<float> frames =
        is_raw ? std::vector<float>() : frames_in(input, info.input_dim);
    std::optional<Index> count;
    if (!is_raw) count = std::ssize(frames) / info.input_dim;
    std::optional<PredictionsWriter> file;
    if (output != "-") file.emplace(output, count, info.output_dim);

    Predictor predictor(context, stream, is_raw ? "standard input" : input, run.feed,
                        file ? &*file : nullptr);
    Progress progress("predicting", "frames", count, !is_raw);
    if (is_raw) {
      detail::InputFile raw(input);
      require(!raw.is_terminal(), "frames cannot be read from a terminal");
      catch_interrupts();
      push_raw(raw, predictor, progress);
    } else {
      predictor.push(frames, progress);
    }
    if (file) file->commit();
  }

  void operator()() const {
    for (const std::optional<std::string>& path : {load_path, save_path}) {
      require(path != "-" && path != "", "--load-state and --save-state need the name of a file");
    }
    require(output != "-" || !output_is_terminal(),
            "outputs cannot be written to a terminal; name an .npy file with -o");
    const Outputs outputs({.inputs = {input}, .model = model.path(), .prints = output == "-"},
                          {{output, FileKind::predictions}, {save_path, FileKind::state}});
    Context context = run.make_context();
    Stream stream(model.load(run.backend), model.stream_options(run));
    stream.predict(context, {}, {});  // A model of text is refused before any wait.
    const StreamExtras extras = load_path ? load_state(stream, *load_path) : StreamExtras();
    try {
      predict(context, stream);
    } catch (const Error& error) {
      fail(error.what(), save_path ? "; the state of this run is not saved" : "");
    }
    if (save_path) save_state(stream, *save_path, extras);
  }
};

}  // namespace

void add_predict(CLI::App& program) {
  CLI::App& command =
      *program.add_subcommand("predict", "Stream frames of a sensor or of audio through a model");
  auto& args = add_action<Predict>(command);
  add_text(command, "FRAMES", "", args.input,
           "[T, input_dim], as .npy, safetensors, .npz or .pt; - is raw float32 on standard input")
      ->required();
  add_text(command, "-o,--output", "OUT", args.output,
           "The .npy file for [T, output_dim]; - is raw float32 on standard output")
      ->required();
  add_text(command, "--load-state", "FILE", args.load_path, "Go on from a saved state");
  add_text(command, "--save-state", "FILE", args.save_path,
           "Save the state at the end, or with - also on Ctrl-C");
  args.model.add_to(command);
  args.model.add_mask_to(command);
  args.model.add_token_limit_to(command);
  args.model.add_dtype_to(command);
  args.run.add_to(command);
}

}  // namespace retain::cli
