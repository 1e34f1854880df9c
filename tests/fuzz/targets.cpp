#include "fuzz/targets.hpp"

#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <sstream>
#include <stdexcept>

#include "base/files/hash.hpp"
#include "base/strings/utf8.hpp"
#include "check/case_file.hpp"
#include "check/runner.hpp"
#include "formats/state/envelope.hpp"
#include "formats/tensor_files.hpp"
#include "formats/zip_archive.hpp"
#include "model/mixers/attention_mixer.hpp"
#include "retain/convert.hpp"
#include "retain/retain.hpp"
#include "support/files.hpp"
#include "text/template/messages.hpp"
#include "text/template/template.hpp"
#include "text/tokenizer_config.hpp"

namespace retain::test {
namespace {

using Seeds = std::vector<std::string>;

/// So that a valid input cannot ask for a gigabyte of keys and values.
constexpr StreamOptions kSmallStream = {.token_limit = 256};

void expect(bool condition, const char* promise) {
  if (!condition) throw std::logic_error(promise);
}

std::span<const std::byte> as_byte_span(std::string_view text) {
  return std::as_bytes(std::span(text));
}

std::string text_of(const std::vector<std::byte>& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

Seeds files_in(const char* folder, std::initializer_list<const char*> names) {
  Seeds seeds;
  for (const char* name : names) seeds.push_back(read_file(test_data() / folder / name));
  return seeds;
}

Context& context() {
  static Context shared;
  return shared;
}

// Files of tensors

void read_tensors(std::string_view input) {
  for (const auto& [name, tensor] : detail::parse_tensors({input}, "input").tensors) {
    expect(std::ssize(tensor.bytes) == tensor.size() * detail::element_bytes(tensor.type),
           "a tensor has the bytes that its shape needs");
    detail::Hash().add(tensor.bytes);
    if (tensor.dtype()) tensor.readable();
  }
}

Seeds safetensors_seeds() {
  const ScratchFolder folder;
  detail::TensorWriter writer(
      folder / "file",
      {{"a", {2, 1}, "F64"}, {"b", {}, "F32"}, {"c", {0, 3}, "I64"}, {"é", {2}, "BF16"}},
      {{"op", "retention"}});
  writer.write(Floats(6, 1.0F));
  writer.commit();
  return {read_file(folder / "file"), read_file(test_data() / "version_1_operator.state")};
}

Seeds numpy_seeds() {
  Seeds seeds = files_in("tensors", {"m_version1.npy", "m_version2.npy", "m_version3.npy"});
  // An archive's checksums stop most changes to it, so its kinds of array also stand alone.
  for (const char* header : {"{'descr': '>f8', 'fortran_order': True, 'shape': (2, 3), }",
                             "{'descr': '<U4', 'fortran_order': False, 'shape': (), }",
                             "{'descr': '|S4', 'fortran_order': False, 'shape': (1L,), }"}) {
    const auto length = static_cast<char>(std::strlen(header));
    seeds.push_back(detail::concat("\x93NUMPY\1", '\0', length, '\0', header, std::string(48, 0)));
  }
  if (!detail::ZipArchive::is_available()) return seeds;
  std::ranges::move(files_in("tensors", {"stored.npz", "compressed.npz"}), back_inserter(seeds));
  return seeds;
}

Seeds pickle_seeds() {
  if (!detail::ZipArchive::is_available()) return files_in("tensors", {"old.pt"});
  return files_in("tensors", {"old.pt", "plain.pt", "nested.pt", "training.pt", "m_alone.pt",
                              "deflated.pt", "zip64.pt"});
}

/// An empty tensor can rightly ask for a huge state, so cases with large shapes are passed over.
void run_case_file(std::string_view input) {
  for (const auto& [name, tensor] : detail::parse_tensors({input}, "input").tensors) {
    if (std::ranges::any_of(tensor.dims, [](Index dim) { return dim > 32; })) return;
  }
  static const ScratchFolder folder;
  static const auto runner = detail::make_cpu_runner({});
  write_file(folder / "case", input);
  const detail::Case inputs = detail::load_case(folder / "case");
  if (!inputs.attention || inputs.attention->block <= 4096) {
    detail::run_case(*runner, inputs, Form::chunkwise);
  }
}

Seeds case_seeds() {
  const auto tensor = [](const detail::Dims& dims) {
    return make_tensor("", dims, Floats(detail::element_count(dims), -0.5F));
  };
  TensorFile file;
  for (const char* name : {"q", "k", "v", "expected", "initial_state"}) {
    file.tensors[name] = tensor({1, 2, 4, 4});
  }
  file.tensors["theta"] = tensor({2});
  file.tensors["log_decay"] = tensor({2, 1});
  file.metadata = {{"layout", "half"}, {"rotary_dim", "2"}, {"scale", "0.5"}};
  const ScratchFolder folder;
  write_tensors(file, folder / "retention");

  file.tensors.erase("initial_state");
  file.tensors["alibi_slopes"] = tensor({2});
  file.metadata = {{"op", "attention"}, {"mask", "window"}, {"block", "3"}};
  write_tensors(file, folder / "attention");
  return {read_file(folder / "retention"), read_file(folder / "attention")};
}

// Models

void run_model(const Model& model) {
  Stream stream(model, kSmallStream);
  stream.feed(context(), std::vector<Token>{0, static_cast<Token>(model.info().vocabulary - 1)});
  const std::vector<std::byte> saved = save_state(stream);
  try {
    load_state(stream, saved);
  } catch (const Error&) {
    expect(false, "a stream loads what it has saved");
  }
}

constexpr std::array kCheckpoints = {"fla_conv_layers",
                                     "fla_hybrid_attention",
                                     "fla_legacy_fused_mlp",
                                     "early_xpos",
                                     "syncdoth_deepnorm_ffn",
                                     "torchscale_default_init_deepnorm",
                                     "llama_biases_llama3",
                                     "qwen2_yarn",
                                     "mamba2_groups",
                                     "granitemoehybrid_nope",
                                     "falcon_h1_multipliers",
                                     "qwen3_5_vision",
                                     "qwen3_tied"};

/// The input is a config.json. It is tried beside the weights whose name it holds anywhere.
void read_config(std::string_view input) {
  static const std::array<ScratchFolder, kCheckpoints.size()> folders;
  std::size_t i = folders.size() - 1;
  while (i > 0 && input.find(kCheckpoints[i]) == std::string_view::npos) --i;
  if (fs::is_empty(folders[i].path())) folders[i].copy_model(checkpoint(kCheckpoints[i]));
  write_file(folders[i] / "config.json", input);
  run_model(Model::load(folders[i].path()));
}

Seeds config_seeds() {
  Seeds seeds;
  for (const char* name : kCheckpoints) {
    nlohmann::json config = nlohmann::json::parse(read_file(checkpoint(name) / "config.json"));
    config["weights"] = name;
    seeds.push_back(config.dump());
  }
  return seeds;
}

/// Or nothing behind the checksum would be reached.
std::string with_right_checksum(std::string_view input) {
  std::string file(input.substr(0, input.size() - std::min<std::size_t>(input.size(), 8)));
  detail::Hash hash;
  hash.add(file);
  const std::uint64_t checksum = hash.value();
  return file.append(reinterpret_cast<const char*>(&checksum), sizeof checksum);
}

void read_converted(std::string_view input) {
  const std::string file = with_right_checksum(input);
  run_model(Model::load(as_byte_span(file)));
}

Seeds converted_seeds() {
  Seeds seeds = files_in("converted/version_1", {"q4.safetensors", "q8.safetensors"});
  const ScratchFolder folder;
  for (const char* name : {"fla_hybrid_attention", "fla_conv_layers", "early_xpos",
                           "falcon_h1_multipliers", "qwen3_5_vision"}) {
    const Model model = Model::load(checkpoint(name));
    retain::convert(context(), model, folder / "model",
                    {.weights = WeightType::bf16, .keeps_tokenizer = false});
    seeds.push_back(read_file(folder / "model"));
  }
  return seeds;
}

// Text

constexpr std::string_view kAwkwardText = "\xEF\xBB\xBF It's e\xCC\x81 <s>\r\n\xE6\xAD  42\xFF";

void run_tokenizer(const Tokenizer& tokenizer, std::string_view text) {
  const std::vector<Token> whole = tokenizer.encode(text);
  TextEncoder encoder(tokenizer);
  std::vector<Token> tokens;
  const std::size_t piece = 1 + text.size() % 7;
  for (std::size_t done = 0; done < text.size(); done += piece) {
    encoder.push(text.substr(done, piece), tokens);
  }
  encoder.finish(tokens);
  expect(tokens == whole, "a text has the same ids however it arrives");
  TextDecoder decoder(tokenizer);
  for (const Token token : tokens) {
    expect(token >= 0 && token < tokenizer.vocabulary(), "an id is in the vocabulary");
    const std::string_view part = decoder.push(token);
    expect(detail::valid_prefix(part) == part.size(), "decoded text is UTF-8");
  }
}

/// The start of the file is also the text, since that holds its added tokens.
void read_tokenizer(std::string_view input) {
  run_tokenizer(Tokenizer::load(as_byte_span(input)),
                detail::concat(kAwkwardText, input.substr(0, 400)));
}

/// The same bytes are its settings too, since those have other keys.
void read_tokenizer_json(std::string_view input) {
  detail::TokenizerFiles files;
  for (const char* name : {detail::kTokenizerJson, detail::kTokenizerConfig}) files[name] = input;
  read_tokenizer(input);
  detail::parse_tokenizer(files, "input");
}

Seeds tokenizer_json_seeds() {
  Seeds seeds = files_in("tokenizers", {"byte_level.json", "llama.json"});
  for (std::string& seed : seeds) {
    nlohmann::json file = nlohmann::json::parse(seed);
    file["bos_token"] = file["added_tokens"][0];
    file["add_bos_token"] = true;
    file["added_tokens_decoder"]["900"] = {{"content", "<new>"}, {"lstrip", true}};
    seed = file.dump();
  }
  return seeds;
}

Seeds sentence_piece_seeds() {
  if (!detail::has_sentence_piece()) return {};
  return files_in("tokenizers", {"llama.model", "trimming.model", "unigram.model"});
}

void encode_text(std::string_view input) {
  static const std::vector<Tokenizer> tokenizers = [] {
    std::vector<Tokenizer> all;
    for (const Seeds& files : {tokenizer_json_seeds(), sentence_piece_seeds()}) {
      for (const std::string& file : files) all.push_back(Tokenizer::load(as_byte_span(file)));
    }
    return all;
  }();
  for (const Tokenizer& tokenizer : tokenizers) run_tokenizer(tokenizer, input);
}

Seeds text_seeds() {
  return {std::string(kAwkwardText), "It is a truth, <|endoftext|> 한글 ▁x </s>"};
}

// Chat templates

constexpr std::string_view kConversation = R"([{"role": "system", "content": " \u00e9\u0001\n"},
  {"role": "user", "content": [{"text": "<think>Hm</think> Σ"}], "n": [-1, 2.5e20, null, true]},
  {"role": "assistant", "reasoning": "So", "tool_calls": [{"id": "1", "function":
    {"name": "f", "arguments": {"a": {"b": []}}}}]}])";

void run_template(std::string_view source, std::string_view messages) {
  const auto [text, from_messages] =
      detail::jinja::Template(source, "input", {{"bos_token", "<s>"}, {"eos_token", "</s>"}})
          .render(detail::jinja::messages_from_json(messages), true, 0);
  expect(detail::valid_prefix(text) == text.size(), "a template writes UTF-8");
  std::size_t done = 0;
  for (const detail::ByteRange range : from_messages) {
    expect(done <= range.begin && range.begin < range.end && range.end <= text.size(),
           "what came from messages is in order, and within the text");
    done = range.end;
  }
}

void read_template(std::string_view input) { run_template(input, kConversation); }

Seeds template_seeds() {
  return files_in("templates", {"reasoning.jinja", "turns.jinja", "everything.jinja"});
}

void read_messages(std::string_view input) {
  static const Seeds templates = template_seeds();
  for (const std::string& source : templates) run_template(source, input);
}

Seeds messages_seeds() { return {std::string(kConversation)}; }

// States

struct Owners {
  Retention retention{Spec::xpos_retention({.heads = 2, .key_dim = 4, .value_dim = 4})};
  Attention attention{retention.spec(), {Mask::blockwise, 4}};
  std::array<Model, 2> models = {Model::load(checkpoint("fla_conv_layers")),
                                 Model::load(checkpoint("fla_hybrid_attention"))};
  Model writing = Model::load(chat_model());
};

const Owners& owners() {
  static const Owners shared;
  return shared;
}

template <class Operator, class Memory>
void advance(const Operator& op, Memory& memory) {
  constexpr Extents kExtents = {2, 21, 4};
  static const Floats input = normal(kExtents.heads * kExtents.tokens * kExtents.channels, 1);
  Floats output(input.size());
  const View view(input.data(), kExtents);
  op.run(context(), memory, view, view, view, {output.data(), kExtents});
}

template <class Operator, class Memory>
void go_on(const Operator& op, Memory memory, std::string_view file) {
  load_state(memory, as_byte_span(file));
  advance(op, memory);
  save_state(memory);
}

void go_on(const Model& model, std::string_view file) {
  Stream stream(model, kSmallStream);
  const StreamExtras extras = load_state(stream, as_byte_span(file));
  stream.feed(context(), std::array<Token, 1>{1});
  save_state(stream, extras);
}

void write_on(std::string_view file) {
  Session session(owners().writing);
  session.load(as_byte_span(file));
  const GenerateOptions one = {.max_tokens = 1};
  if (session.messages().empty()) {
    session.generate(context(), "", one).text();
  } else {
    session.reply(context(), "Why?", one).text();
  }
  session.save();
}

void read_state(std::string_view input) {
  const std::string file = with_right_checksum(input);
  const auto has = [&](const char* part) { return file.find(part) != std::string::npos; };
  for (const Index layer : {0, 1}) {
    if (!has((detail::layer_prefix(layer) + "cache.").c_str())) continue;
    // A stream takes up the saved window, and all the memory that it rightly needs.
    const AttentionOptions saved =
        detail::read_mask(detail::StateReader(as_byte_span(file)), detail::layer_prefix(layer));
    if (saved.keep + saved.block > 4096) return;
  }
  if (has("notes.")) return write_on(file);
  if (has("layers.")) return go_on(owners().models[has("cache.") ? 1 : 0], file);
  if (has("cache.")) return go_on(owners().attention, Cache(owners().attention), file);
  go_on(owners().retention, State(owners().retention), file);
}

Seeds state_seeds() {
  State state(owners().retention);
  Cache cache(owners().attention);
  advance(owners().retention, state);
  advance(owners().attention, cache);
  Seeds seeds = {text_of(save_state(state)), text_of(save_state(cache))};
  Stream kept(owners().models[1].with_mask(Mask::window, 2), {.keep = 1});
  kept.feed(context(), std::vector<Token>{1, 2, 3, 4, 5});
  seeds.push_back(text_of(save_state(kept)));
  for (const Model& model : owners().models) {
    Stream stream(model);
    stream.feed(context(), std::vector<Token>{1, 2, 3});
    seeds.push_back(text_of(save_state(stream, {.recent = {2, 3}})));
  }
  Stream stream(owners().writing);
  stream.feed(context(), std::vector<Token>{1, 2, 3});
  const StreamExtras extras = {
      Sampler({.repetition_penalty = 1.1, .top_k = 9, .top_p = 0.9}, {1, {2, 3}}),
      {{"text.stop.0", "the end"}, {"text.unprinted", "the"}, {"text.undecoded", "\xE6"}}};
  seeds.push_back(text_of(save_state(stream, extras)));
  Session talk(owners().writing.with_mask(Mask::window, 8), {.system = "Be brief."});
  talk.reply(context(), "Who?", {.max_tokens = 3, .sampling = {.seed = 1}}).text();
  seeds.push_back(text_of(talk.save()));
  return seeds;
}

// Requests to the server

/// A refusal is thrown, as the other parsers' are.
void answer_request(std::string_view input) {
  static Scheduler scheduler(owners().writing, {}, PrefixCache({.memory_bytes = 1 << 20}));
  static const OpenAiApi api(scheduler, owners().writing, "model");
  const bool is_chat = input.find("\"messages\"") != std::string_view::npos;
  OpenAiResponse response = is_chat ? api.chat(input) : api.completions(input);
  std::string body;
  for (int steps = 0; !response.is_done(); ++steps) {
    if (steps == 16) response.cancel();
    scheduler.step();
    body += response.take();
  }
  expect(!body.empty() && detail::valid_prefix(body) == body.size(), "a response is UTF-8");
  if (!response.is_stream()) {
    expect(nlohmann::json::accept(body), "a whole response is JSON");
    expect(response.status() != 500, "no request makes the server fail");
    if (response.status() != 200 && response.status() != 503) throw Error(body);
    return;
  }
  std::istringstream events(body);
  for (std::string line; std::getline(events, line);) {
    expect(line.empty() || line == "data: [DONE]" ||
               (line.starts_with("data: ") && nlohmann::json::accept(line.substr(6))),
           "each event is JSON");
  }
}

Seeds request_seeds() {
  return {R"({"model":"m","messages":[{"role":"developer","content":"Be brief."},{"role":"user",
              "name":"a","content":[{"type":"text","text":"Who? \u00e9"}]}],"max_tokens":3,"n":2,
              "logprobs":true,"top_logprobs":2,"seed":-1,"tools":[],"tool_choice":"none"})",
          R"({"messages":[{"role":"assistant"},{"role":"user","content":"a"}],"stream":true,
              "stream_options":{"include_usage":true},"max_completion_tokens":4,"stop":["a","b c"],
              "temperature":1.5,"top_p":0.9,"top_k":9,"min_p":0.1,"logit_bias":{"7":9}})",
          R"({"prompt":[[2,3,4],[5]],"echo":true,"logprobs":1,"max_tokens":1,"best_of":1})",
          R"({"prompt":["It is","a"],"stream":true,"logprobs":0,"max_tokens":5,"stop":"t",
              "presence_penalty":1,"frequency_penalty":-1,"repetition_penalty":1.2})"};
}

constexpr auto kTargets = std::to_array<FuzzTarget>({
    {"safetensors", read_tensors, safetensors_seeds},
    {"numpy", read_tensors, numpy_seeds},
    {"pickle", read_tensors, pickle_seeds},
    {"case", run_case_file, case_seeds},
    {"config", read_config, config_seeds},
    {"converted", read_converted, converted_seeds},
    {"tokenizer_json", read_tokenizer_json, tokenizer_json_seeds},
    {"sentence_piece", read_tokenizer, sentence_piece_seeds},
    {"text", encode_text, text_seeds},
    {"chat_template", read_template, template_seeds},
    {"messages", read_messages, messages_seeds},
    {"state", read_state, state_seeds},
    {"request", answer_request, request_seeds},
});

}  // namespace

std::span<const FuzzTarget> fuzz_targets() { return kTargets; }

}  // namespace retain::test
