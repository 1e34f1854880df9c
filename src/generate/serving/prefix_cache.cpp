#include "retain/prefix_cache.hpp"

#include <utility>

#include "base/fail.hpp"
#include "generate/serving/cache_store.hpp"

namespace retain {

using detail::CacheStore;

namespace {

detail::Scope scope_for(CacheStore& store, Context& context, const Stream& stream,
                        std::string_view tenant) {
  store.require_tenant(tenant);
  return detail::Scope::of(stream, store.arithmetic_of(stream.model(), context), tenant);
}

}  // namespace

PrefixCache::PrefixCache(const PrefixCacheOptions& options)
    : store_(std::make_shared<CacheStore>(options)) {}

void PrefixCache::store(Context& context, Stream stream, std::span<const Token> tokens,
                        std::string_view tenant) {
  CacheStore& store = CacheStore::of(*this);
  detail::require(stream.position() == tokens.size(), "the stream has taken ", stream.position(),
                  " tokens, but ", tokens.size(), " were given");
  detail::Scope scope = scope_for(store, context, stream, tenant);
  if (tokens.empty()) return;
  store.add({.scope = std::move(scope),
             .stream = std::move(stream),
             .tokens = {tokens.begin(), tokens.end()},
             .lasting = std::ssize(tokens),
             .branches = {std::ssize(tokens) / 2}});
  if (store.writes_through()) store.wait_for_writes();
}

Index PrefixCache::restore(Context& context, Stream& stream, std::span<const Token> tokens,
                           std::string_view tenant) {
  CacheStore& store = CacheStore::of(*this);
  detail::require(stream.position() == 0, "the stream must be at its start, but has taken ",
                  stream.position(), " tokens");
  detail::Match match = store.find(scope_for(store, context, stream, tenant), stream, tokens);
  if (match.length == 0) return 0;
  // A cut has no logits, so its last token is read again.
  const Index known = match.length;
  if (match.prefix->can_be_cut()) --match.length;
  Stream restored = stream;
  match.apply(restored, known);
  const StreamItem rest = {&restored, tokens.first(known).subspan(match.length)};
  Stream::feed_batch(context, {&rest, 1});
  stream = std::move(restored);
  return known;
}

void PrefixCache::save() { CacheStore::of(*this).save(); }

CacheStatistics PrefixCache::statistics() const { return CacheStore::of(*this).statistics(); }

}  // namespace retain
