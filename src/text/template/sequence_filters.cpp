// The filters that go through a sequence.

#include "base/fail.hpp"
#include "base/strings/counts.hpp"
#include "text/template/access.hpp"
#include "text/template/builtins.hpp"
#include "text/template/operators.hpp"
#include "text/template/printing.hpp"
#include "text/template/strings.hpp"

namespace retain::detail::jinja {
namespace {

/// `path` is as "function.name" or "parts.0". `fallback` takes the place of what is undefined.
Value follow(Value item, const Value* path, const Value* fallback = nullptr) {
  if (!is_given(path)) return item;
  const auto take = [&](const Value& key) {
    item = item_of(item, key);
    if (is_given(fallback) && item.is(Kind::undefined)) item = *fallback;
  };
  if (!path->is_string()) {
    take(*path);
    return item;
  }
  for (const Value& part : split(path->text(), ".", -1)) {
    const auto number = parse_number<std::uint32_t>(part.bytes());
    take(number ? Value::of_integer(*number) : part);
  }
  return item;
}

Value key_to_order(const Value& value, const Value* minds_case) {
  if (is_set(minds_case) || !value.is_string()) return value;
  return Value(recased(value.text(), LetterCase::lower));
}

/// Changes an item, and tells whether it stays.
using Transform = std::function<bool(Value& item, const Arguments& arguments)>;

Value transformed(const Value& input, const Arguments& arguments, Transform transform) {
  int depth = input.depth();
  for (const Value& value : arguments.positional) depth = std::max(depth, value.depth());
  for (const auto& [name, value] : arguments.named) depth = std::max(depth, value.depth());
  auto next = [input, arguments, transform = std::move(transform),
               source = Iterator()](Value& item) mutable {
    if (!input.is_true()) return false;
    if (!source) source = iterate(input);
    while (source(item)) {
      if (transform(item, arguments)) return true;
    }
    return false;
  };
  return make_generator(std::move(next), depth,
                        1 + arguments.positional.size() + arguments.named.size());
}

template <bool kKeeps, bool kByAttribute>
Value filter_select(const Value& input, const Arguments& arguments) {
  return transformed(input, arguments, [](Value& item, const Arguments& given) {
    const Arguments test = given.after(kByAttribute ? 1 : 0);
    const Value tested = follow(item, kByAttribute ? given.positional.data() : nullptr);
    if (test.positional.empty()) return tested.is_true() == kKeeps;
    return apply_test(test.positional[0].bytes(), tested, test.after(1)) == kKeeps;
  });
}

Value filter_map(const Value& input, const Arguments& arguments) {
  return transformed(input, arguments, [](Value& item, const Arguments& given) {
    if (given.positional.empty()) {
      const auto bound = given.bind({"attribute", "default"}, 1);
      item = follow(item, bound[0], bound[1]);
    } else {
      item = apply_filter(given.positional[0].bytes(), item, given.after(1));
    }
    return true;
  });
}

Value filter_unique(const Value& input, const Arguments& arguments) {
  const auto given = arguments.bind({"case_sensitive", "attribute"});
  Dict firsts;
  for (const Value& item : items_of(input)) {
    const Value key = key_to_order(follow(item, given[1]), given[0]);
    if (firsts.find(key) == nullptr) firsts.set(key, item);
  }
  Items items;
  for (const Value& item : firsts.values()) items.push(item);
  const Value list(std::move(items));
  return make_generator(iterate(list), list.depth());
}

Value filter_items(const Value& input, const Arguments& arguments) {
  arguments.bind({});
  auto next = [input, place = std::size_t{0}](Value& item) mutable {
    if (input.is(Kind::undefined) || place == input.dict().keys().size()) return false;
    item = Value(Items(input.dict().keys()[place], input.dict().values()[place]), Kind::tuple);
    ++place;
    return true;
  };
  return make_generator(std::move(next), input.depth());
}

Value filter_list(const Value& input, const Arguments& arguments) {
  arguments.bind({});
  return input.is(Kind::list) ? input : Value(items_of(input));
}

Value filter_join(const Value& input, const Arguments& arguments) {
  const auto given = arguments.bind({"d", "attribute"});
  const Value separator = to_string(given[0] != nullptr ? *given[0] : Value());
  Text result;
  bool is_first = true;
  const Iterator next = iterate(input);
  for (Value item; next(item);) {
    if (!std::exchange(is_first, false)) result.append(separator.text());
    write_value(follow(item, given[1]), result);
  }
  return Value(std::move(result));
}

Value filter_first(const Value& input, const Arguments& arguments) {
  arguments.bind({});
  Value item;
  return iterate(input)(item) ? item : Value();
}

Value filter_last(const Value& input, const Arguments& arguments) {
  arguments.bind({});
  if (input.is(Kind::generator)) input.reject("a list");
  if (input.is_string()) return item_of(input, Value::of_integer(-1));
  const Value list = input.has_items() ? input : Value(items_of(input));
  return list.is_true() ? list.items()[list.items().size() - 1] : Value();
}

Value filter_reverse(const Value& input, const Arguments& arguments) {
  arguments.bind({});
  Value backwards = slice_of(input.is_string() ? input : Value(items_of(input)), Value::none(),
                             Value::none(), Value::of_integer(-1));
  if (input.is_string() || input.is(Kind::generator)) return backwards;
  return make_generator(iterate(backwards), backwards.depth());
}

Value filter_sort(const Value& input, const Arguments& arguments) {
  const auto [reverse, minds_case, attribute, unused] =
      arguments.bind({"reverse", "case_sensitive", "attribute"});
  Items paths;
  if (is_given(attribute) && attribute->is_string()) {
    paths = split(attribute->text(), ",", -1);
  } else {
    paths.push(attribute != nullptr ? *attribute : Value::none());
  }
  const Items items = items_of(input);
  Items keys;
  for (const Value& item : items) {
    Items key;
    for (const Value& path : paths) key.push(key_to_order(follow(item, &path), minds_case));
    keys.push(Value(std::move(key)));
  }
  return Value(sorted(items, keys, reverse != nullptr && reverse->integer() != 0));
}

Value filter_dictsort(const Value& input, const Arguments& arguments) {
  const auto [minds_case, by, reverse, unused] =
      arguments.bind({"case_sensitive", "by", "reverse"});
  const bool is_by_key = by == nullptr || by->bytes() == "key";
  require(is_by_key || by->bytes() == "value", "`dictsort` sorts by 'key' or by 'value'");
  Items keys;
  for (const Value& key : is_by_key ? input.dict().keys() : input.dict().values()) {
    keys.push(key_to_order(key, minds_case));
  }
  return Value(sorted(input.dict().pairs(), keys, reverse != nullptr && reverse->integer() != 0));
}

template <Operator kBeats>
Value filter_extreme(const Value& input, const Arguments& arguments) {
  const auto given = arguments.bind({"case_sensitive", "attribute"});
  Value best;
  std::optional<Value> best_key;
  for (const Value& item : items_of(input)) {
    Value key = key_to_order(follow(item, given[1]), given[0]);
    if (best_key && !compare(kBeats, key, *best_key)) continue;
    best = item;
    best_key = std::move(key);
  }
  return best;
}

Value filter_sum(const Value& input, const Arguments& arguments) {
  const auto given = arguments.bind({"attribute", "start"});
  Value sum = given[1] != nullptr ? *given[1] : Value::of_integer(0);
  if (sum.is_string()) sum.reject("a number or a list");
  for (const Value& item : items_of(input)) {
    sum = calculate(Operator::add, std::move(sum), follow(item, given[0]));
  }
  return sum;
}

constexpr auto kSequenceFilters = std::to_array<Filter>({
    {"dictsort", filter_dictsort},
    {"first", filter_first},
    {"items", filter_items},
    {"join", filter_join},
    {"last", filter_last},
    {"list", filter_list},
    {"map", filter_map},
    {"max", filter_extreme<Operator::greater>},
    {"min", filter_extreme<Operator::less>},
    {"reject", filter_select<false, false>},
    {"rejectattr", filter_select<false, true>},
    {"reverse", filter_reverse},
    {"select", filter_select<true, false>},
    {"selectattr", filter_select<true, true>},
    {"sort", filter_sort},
    {"sum", filter_sum},
    {"unique", filter_unique},
});

}  // namespace

const Filter* find_sequence_filter(std::string_view name) {
  for (const Filter& filter : kSequenceFilters) {
    if (filter.name == name) return &filter;
  }
  return nullptr;
}

}  // namespace retain::detail::jinja
