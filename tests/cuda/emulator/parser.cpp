#include "cuda/emulator/parser.hpp"

#include <algorithm>
#include <cctype>
#include <map>

namespace retain::emulator {
namespace {

using Text = std::string_view;
constexpr Text kBlank = " \t\r\n";
/// What a register holds before it is written: a NaN, and an address that is nowhere.
constexpr Word kUnwritten = 0x7FF7A5A57FC5A5A5;

[[noreturn]] void refuse(Text statement) {
  throw Fault(cudaErrorInvalidPtx, "the emulator does not model: " + std::string(statement));
}

std::vector<Text> split(Text text, Text separators) {
  std::vector<Text> pieces;
  for (std::size_t at = 0; (at = text.find_first_not_of(separators, at)) != Text::npos;) {
    pieces.push_back(text.substr(at, text.find_first_of(separators, at) - at));
    at += pieces.back().size();
  }
  return pieces;
}

std::string without_comments(Text text) {
  std::string code;
  for (const Text line : split(text, "\n")) code.append(line.substr(0, line.find("//"))) += '\n';
  return code;
}

Word number(Text text) {
  const bool is_float = text.starts_with("0f");
  return std::stoull(std::string(text.substr(is_float ? 2 : 0)), nullptr, is_float ? 16 : 0);
}

class Parser {
 public:
  Parser() {
    for (const Text name : {"%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x"}) declare(name, 0);
  }

  /// There is only dynamic shared memory, which starts at 0.
  void read_shared_names(Text module) {
    for (std::size_t at = 0; (at = module.find(".extern .shared ", at)) != Text::npos; ++at) {
      declare(split(module.substr(at, module.find('[', at) - at), kBlank).back(), 0);
    }
  }

  /// From `.param .u64 name` or `.param .align 8 .b8 name[448]`, with commas between.
  void read_parameters(Text list) {
    std::size_t end = 0;
    for (const Text parameter : split(list, ",")) {
      const std::vector<Text> words = split(parameter, " \t\r\n[]");
      if (words.empty()) continue;
      const bool is_array = parameter.find('[') != Text::npos;
      const std::size_t alignment = is_array ? number(words[2]) : number(words[1].substr(2)) / 8;
      const std::size_t offset = (end + alignment - 1) / alignment * alignment;
      program_.parameters.push_back({offset, is_array ? number(words.back()) : alignment});
      declare(words[words.size() - (is_array ? 2 : 1)], offset);
      end = offset + program_.parameters.back().bytes;
    }
  }

  void read_attributes(Text attributes) {
    const std::vector<Text> words = split(attributes, " \t\r\n,");
    const auto most = std::ranges::find(words, ".maxntid");
    if (most != words.end()) program_.most_threads = number(most[1]);
  }

  Program read_body(Text body) {
    for (Text statement : split(body, ";")) {
      while (!(statement = trim_front(statement)).empty() && read_label(statement)) {
      }
      if (statement.starts_with(".reg")) {
        read_registers(statement);
      } else if (!statement.empty() && !statement.starts_with(".pragma")) {
        read_instruction(statement);
      }
    }
    for (const auto& [index, label] : branches_) program_.code[index].detail = labels_.at(label);
    return std::move(program_);
  }

 private:
  /// Braces here only open and close the scopes of inline assembly.
  static Text trim_front(Text text) {
    return text.substr(std::min(text.find_first_not_of(" \t\r\n{}"), text.size()));
  }

  bool read_label(Text& statement) {
    const Text word = statement.substr(0, statement.find_first_of(kBlank));
    if (!word.ends_with(':')) return false;
    labels_[word.substr(0, word.size() - 1)] = static_cast<int>(program_.code.size());
    statement.remove_prefix(word.size());
    return true;
  }

  /// From `.reg .b32 %r<403>` or `.reg .b16 low, high`.
  void read_registers(Text statement) {
    const std::vector<Text> words = split(statement, " \t\r\n,");
    for (const Text word : std::span(words).subspan(2)) {
      families_.push_back(word.substr(0, word.find('<')));
    }
  }

  int declare(Text name, Word value) {
    const auto [entry, is_new] = registers_.try_emplace(name, program_.registers.size());
    if (is_new) program_.registers.push_back(value);
    return entry->second;
  }

  int register_of(Text name, Text statement) {
    if (const auto known = registers_.find(name); known != registers_.end()) return known->second;
    if (std::isdigit(name[0]) != 0 || name[0] == '-') return declare(name, number(name));
    const Text family = name.substr(0, name.find_last_not_of("0123456789") + 1);
    const auto is_declared = [&](Text declared) { return declared == family || declared == name; };
    if (name != "_" && std::ranges::none_of(families_, is_declared)) refuse(statement);
    return declare(name, kUnwritten);
  }

  void read_operand(Text word, Instruction& instruction) {
    if (word.starts_with('[')) {
      const std::vector<Text> terms = split(word, "[+]");
      instruction.offsets.push_back(terms.size() > 1 ? number(terms[1]) : 0);
      word = terms[0];
    }
    instruction.operands.push_back(register_of(word, instruction.text));
  }

  void read_instruction(Text statement) {
    Instruction& instruction = program_.code.emplace_back();
    instruction.text = statement;
    const std::vector<Text> all = split(statement, " \t\r\n,{}|");
    std::span words(all);
    if (words[0].starts_with('@')) {
      instruction.guard_is_negated = words[0][1] == '!';
      instruction.guard = register_of(split(words[0], "@!")[0], statement);
      words = words.subspan(1);
    }
    Opcode opcode(words[0]);
    if (opcode.is("bra")) {
      instruction.flow = Flow::branch;
      branches_.emplace_back(program_.code.size() - 1, words[1]);
      return;
    }
    for (const Text word : words.subspan(1)) read_operand(word, instruction);
    for (const auto decode : {decode_collective, decode_memory, decode_arithmetic}) {
      Opcode attempt = opcode;
      if (decode(attempt, instruction) == std::ssize(instruction.operands) && attempt.is_spent()) {
        return;
      }
    }
    refuse(statement);
  }

  Program program_;
  std::map<Text, int> registers_, labels_;
  std::vector<Text> families_;
  std::vector<std::pair<std::size_t, Text>> branches_;
};

}  // namespace

Opcode::Opcode(Text text) : modifiers_(split(text, ".")) {
  if (modifiers_.empty()) refuse(text);
  name_ = modifiers_.front();
  modifiers_.erase(modifiers_.begin());
}

bool Opcode::take(Text modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

bool Opcode::take_all(std::initializer_list<Text> modifiers) {
  Opcode rest = *this;
  if (!std::ranges::all_of(modifiers, [&](Text one) { return rest.take(one); })) return false;
  *this = rest;
  return true;
}

std::vector<Type> Opcode::take_types() {
  std::vector<Type> types;
  std::erase_if(modifiers_, [&](Text word) {
    const Text bits = word.substr(1);
    const bool is_integer = Text("bus").find(word[0]) != Text::npos &&
                            (bits == "8" || bits == "16" || bits == "32" || bits == "64");
    if (!is_integer && word != "f32" && word != "pred") return false;
    types.push_back(word == "pred" ? Type{'b', 1} : Type{word[0], static_cast<int>(number(bits))});
    return true;
  });
  return types;
}

Program parse(Text module, Text name) {
  const std::size_t start = module.find(".entry " + std::string(name) + "(");
  if (start == Text::npos) refuse("a module without the kernel " + std::string(name));
  const std::string code =
      without_comments(module.substr(start, module.find(".entry ", start + 1) - start));
  const Text kernel = code;
  const std::size_t open = kernel.find('(') + 1;
  const std::size_t close = kernel.find(')');
  const std::size_t body = kernel.find('{');
  Parser parser;
  parser.read_shared_names(module);
  parser.read_parameters(kernel.substr(open, close - open));
  parser.read_attributes(kernel.substr(close, body - close));
  return parser.read_body(kernel.substr(body, kernel.rfind('}') - body));
}

}  // namespace retain::emulator
