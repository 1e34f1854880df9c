#include "formats/pytorch/pickle.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <utility>

#include "base/fail.hpp"

namespace retain::detail {
namespace {

using Kind = PickleValue::Kind;

/// A tensor takes about 30.
constexpr Index kMostInstructions = Index{1} << 21;

/// Named as in Python's pickletools.
enum class Opcode : std::uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  pop = '0',
  pop_mark = '1',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  text_int = 'I',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  obj = 'o',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  newobj = 0x81,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8A,
  long4 = 0x8B,
  short_binunicode = 0x8C,
  binunicode8 = 0x8D,
  binbytes8 = 0x8E,
  empty_set = 0x8F,
  additems = 0x90,
  frozenset = 0x91,
  newobj_ex = 0x92,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
  bytearray8 = 0x96,
};

/// The stack machine. Each instruction makes at most two values, and moves each value it pops once.
class Machine {
 public:
  Machine(ByteReader& input, std::deque<PickleValue>& values) : input_(input), values_(values) {}

  const PickleValue* run() {
    for (Index count = 0; count < kMostInstructions; ++count) {
      const auto opcode = static_cast<Opcode>(input_.number<std::uint8_t>());
      if (opcode == Opcode::stop) return pop();
      if (!(make_number(opcode) || make_string(opcode) || make_container(opcode) ||
            make_object(opcode) || keep_books(opcode))) {
        fail(input_.label(), " has the pickle opcode ", static_cast<int>(opcode),
             ", which is not supported");
      }
    }
    fail(input_.label(), " has a pickle of more than ", kMostInstructions, " instructions");
  }

 private:
  using Items = std::vector<const PickleValue*>;

  // Each of these five carries out the opcodes of its kind, and returns false for the others.

  bool make_number(Opcode opcode) {
    switch (opcode) {
      case Opcode::none:
        return push({.kind = Kind::none});
      case Opcode::newfalse:
      case Opcode::newtrue:
        return push_integer(opcode == Opcode::newtrue ? 1 : 0);
      case Opcode::binint1:
        return push_integer(input_.number<std::uint8_t>());
      case Opcode::binint2:
        return push_integer(input_.number<std::uint16_t>());
      case Opcode::binint:
        return push_integer(input_.number<std::int32_t>());
      case Opcode::long1:
        return push_long(counted<std::uint8_t>());
      case Opcode::long4:
        return push_long(counted<std::uint32_t>());
      case Opcode::text_int:  // Python 2's, past 32 bits.
        input_.take_until('\n');
        return push({});
      case Opcode::binfloat:
        return push(
            {.kind = Kind::real,
             .real = std::bit_cast<double>(__builtin_bswap64(input_.number<std::uint64_t>()))});
      default:
        return false;
    }
  }

  bool make_string(Opcode opcode) {
    switch (opcode) {
      case Opcode::short_binunicode:
      case Opcode::short_binstring:
      case Opcode::short_binbytes:
        return push_string(counted<std::uint8_t>());
      case Opcode::binunicode:
      case Opcode::binstring:
      case Opcode::binbytes:
        return push_string(counted<std::uint32_t>());
      case Opcode::binunicode8:
      case Opcode::binbytes8:
      case Opcode::bytearray8:
        return push_string(counted<std::uint64_t>());
      default:
        return false;
    }
  }

  bool make_container(Opcode opcode) {
    switch (opcode) {
      case Opcode::empty_dict:
        return push({.kind = Kind::dict});
      case Opcode::empty_tuple:
      case Opcode::empty_list:
      case Opcode::empty_set:
        return push({.kind = Kind::sequence});
      case Opcode::tuple1:
      case Opcode::tuple2:
      case Opcode::tuple3:
        return push(
            {.kind = Kind::sequence,
             .items = pop(1 + static_cast<int>(opcode) - static_cast<int>(Opcode::tuple1))});
      case Opcode::tuple:
      case Opcode::frozenset:
        return push({.kind = Kind::sequence, .items = pop_to_mark()});
      case Opcode::append:
        return extend(pop(1));
      case Opcode::setitem:
        return extend(pop(2));
      case Opcode::appends:
      case Opcode::setitems:
      case Opcode::additems:
        return extend(pop_to_mark());
      default:
        return false;
    }
  }

  bool make_object(Opcode opcode) {
    switch (opcode) {
      case Opcode::global:
        push_string(input_.take_until('\n'));
        push_string(input_.take_until('\n'));
        [[fallthrough]];
      case Opcode::stack_global: {
        const Items name = pop(2);
        return push({.kind = Kind::global, .text = name[1]->text, .first = name[0]});
      }
      case Opcode::reduce:
      case Opcode::newobj:
      case Opcode::newobj_ex: {
        const Items call = pop(opcode == Opcode::newobj_ex ? 3 : 2);
        return push({.kind = Kind::call, .first = call[0], .second = call[1]});
      }
      case Opcode::obj:  // An instance of one of Python 2's old classes.
        pop_to_mark();
        return push({});
      case Opcode::binpersid:
        return push({.kind = Kind::persistent, .first = pop()});
      default:
        return false;
    }
  }

  bool keep_books(Opcode opcode) {
    switch (opcode) {
      case Opcode::proto:
      case Opcode::frame:
        input_.take(opcode == Opcode::proto ? 1 : sizeof(std::uint64_t));
        return true;
      case Opcode::mark:
        marks_.push_back(stack_.size());
        return true;
      case Opcode::pop:
        pop();
        return true;
      case Opcode::build: {
        const PickleValue* state = pop();
        top()->state = state;
        return true;
      }
      case Opcode::pop_mark:
        pop_to_mark();
        return true;
      case Opcode::binput:
        return remember(input_.number<std::uint8_t>());
      case Opcode::long_binput:
        return remember(input_.number<std::uint32_t>());
      case Opcode::memoize:
        return remember(memo_.size());
      case Opcode::binget:
        return recall(input_.number<std::uint8_t>());
      case Opcode::long_binget:
        return recall(input_.number<std::uint32_t>());
      default:
        return false;
    }
  }

  template <class Length>
  std::string_view counted() {
    return input_.take(input_.number<Length>());
  }

  void expect(bool condition) const { require(condition, input_.label(), " has a damaged pickle"); }

  bool push(PickleValue value) {
    stack_.push_back(&values_.emplace_back(std::move(value)));
    return true;
  }
  bool push_string(std::string_view text) { return push({.kind = Kind::string, .text = text}); }
  bool push_integer(Index value) { return push({.kind = Kind::integer, .integer = value}); }

  /// Little-endian two's complement, of any length.
  bool push_long(std::string_view bytes) {
    if (bytes.size() > sizeof(Index)) return push({});
    Index value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return push_integer(value);
  }

  std::size_t above_mark() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  PickleValue* top() const {
    expect(above_mark() > 0);
    return stack_.back();
  }

  const PickleValue* pop() {
    const PickleValue* value = top();
    stack_.pop_back();
    return value;
  }

  Items pop(std::size_t count) {
    expect(count <= above_mark());
    Items items(stack_.end() - static_cast<Index>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Items pop_to_mark() {
    expect(!marks_.empty());
    Items items = pop(above_mark());
    marks_.pop_back();
    return items;
  }

  bool extend(const Items& more) {
    Items& items = top()->items;
    items.insert(items.end(), more.begin(), more.end());
    return true;
  }

  bool remember(std::size_t key) {
    memo_[key] = top();
    return true;
  }

  bool recall(std::size_t key) {
    const auto found = memo_.find(key);
    expect(found != memo_.end());
    stack_.push_back(found->second);
    return true;
  }

  ByteReader& input_;
  std::deque<PickleValue>& values_;
  std::vector<PickleValue*> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::size_t, PickleValue*> memo_;
};

}  // namespace

Pickle::Pickle(ByteReader& input) : root_(Machine(input, values_).run()) {}

}  // namespace retain::detail
