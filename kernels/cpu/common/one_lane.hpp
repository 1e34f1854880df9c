// Highway's target of one lane is for a processor without vectors, such as a Cortex-M. These
// overloads take the place of templates of its that are slow there, in its own functions too.
#pragma once

#include <hwy/highway.h>

#include <cstdint>

#if HWY_TARGET == HWY_SCALAR

// NOLINTBEGIN(readability-identifier-naming)
namespace hwy::HWY_NAMESPACE {

// Highway copies bytes, which may not be aligned and so go through an integer register.
HWY_API Vec1<float> LoadU(Sisd<float>, const float* from) { return Vec1<float>(*from); }
HWY_API void StoreU(Vec1<float> value, Sisd<float>, float* to) { *to = value.raw; }

/// Highway's goes through a double, which many have no hardware for.
HWY_API Vec1<std::int32_t> ConvertTo(Sisd<std::int32_t>, Vec1<float> x) {
  if (__builtin_fabsf(x.raw) < 0x1p31F) return Vec1<std::int32_t>(static_cast<std::int32_t>(x.raw));
  return Vec1<std::int32_t>(x.raw < 0 ? INT32_MIN : INT32_MAX);
}

#if defined(__FP_FAST_FMAF)
HWY_API Vec1<float> MulAdd(Vec1<float> a, Vec1<float> b, Vec1<float> c) {
  return Vec1<float>(__builtin_fmaf(a.raw, b.raw, c.raw));
}
#endif

}  // namespace hwy::HWY_NAMESPACE
// NOLINTEND(readability-identifier-naming)

#endif
