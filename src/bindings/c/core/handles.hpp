// What the handles of retain::core hold, and how any handle comes to lie in the caller's memory.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <variant>

#include "base/memory.hpp"
#include "bindings/c/core/boundary.hpp"
#include "retain/attention.hpp"
#include "retain/retention.hpp"

namespace retain::c {

/// Every handle starts with its kind, since to C and to most foreign callers they are all pointers.
enum class Kind : std::uint32_t {
  context = 0x7E7A1400,
  op,
  state,
  model,
  sampler,
  stream,
  tokenizer,
  encoder,
  decoder,
  session,
  scorer
};

template <Kind kOwn>
struct Handle : detail::Placeable {
  static constexpr Kind kKind = kOwn;
  Kind kind = kOwn;
};

template <class T>
T& handle(T* pointer, const char* name) {
  Kind kind;
  std::memcpy(&kind, static_cast<const void*>(&at(pointer, name)), sizeof kind);
  require(kind == T::kKind, name, " is a handle of another type");
  return *pointer;
}

/// The size of the caller's memory that would hold what `make` allocates.
template <class Make>
std::size_t measure(const Make& make) {
  const detail::Arena counter;
  make();
  return counter.needed();
}

/// Calls `make`, whose unique_ptr then lies with all that it owns in the memory that `options`
/// name. It is given their arena, or null if they name none.
template <class Options, class Make>
auto* place(const Options& options, const char* size_function, const Make& make) {
  check_array(options.memory, options.memory_size, 1, "options.memory");
  if (options.memory == nullptr) return make(nullptr).release();
  try {
    detail::Arena arena({static_cast<std::byte*>(options.memory), options.memory_size});
    return make(&arena).release();
  } catch (const detail::Arena::Full&) {
    throw TooSmall(concat("options.memory_size is ", options.memory_size, ", which is less than ",
                          size_function, " gives"));
  }
}

inline Form to_form(std::int64_t form, const char* name) {
  return to_enum(form, Form::recurrent, name);
}

inline void require_undoable(Index count, Index undoable) {
  require(count >= 0 && count <= undoable, "count is ", count, ", but only ", undoable,
          " tokens can be taken back");
}

/// The size of a context of these options, once `reserve` has grown it.
std::size_t context_size(const retain_context_options* options,
                         const std::function<void(Context& context, std::size_t batch)>& reserve);

}  // namespace retain::c

struct retain_context : retain::c::Handle<retain::c::Kind::context> {
  /// No kind of item in a batch is larger.
  struct alignas(retain::RetentionItem) Slot {
    std::byte bytes[sizeof(retain::RetentionItem)];
  };

  explicit retain_context(const retain::ContextOptions& options) : context(options) {}

  /// The C++ form of a batch, valid until the next. An error says which item it is about.
  template <class Item, class Convert>
  std::span<const Item> translate(std::size_t count, const Convert& convert) {
    static_assert(sizeof(Item) <= sizeof(Slot));
    static_assert(alignof(Item) <= alignof(Slot));
    make_room(count);
    Item* items = reinterpret_cast<Item*>(slots.data());
    std::size_t i = 0;
    try {
      for (; i < count; ++i) std::construct_at(items + i, convert(i));
    } catch (retain::Error& error) {
      if (count > 1) error = retain::Error(retain::c::concat("items[", i, "]: ", error.what()));
      throw;  // With the type that it had.
    }
    return {items, count};
  }
  void make_room(std::size_t items);

  retain::Context context;
  retain::detail::AlignedVector<Slot> slots;
  bool is_placed = false;
};

struct retain_op : retain::c::Handle<retain::c::Kind::op> {
  std::variant<retain::Retention, retain::Attention> op;
};

struct retain_state : retain::c::Handle<retain::c::Kind::state> {
  std::variant<retain::State, retain::Cache> memory;
  std::variant<retain::Retention, retain::Attention> op;
  retain::Index undo;
  retain::Index token_limit;  ///< 0 unless the cache is causal.
};
