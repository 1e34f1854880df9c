#include <retain/cuda.hpp>
#include <retain/retain.hpp>

int main() {
  try {
    retain::Spec::rope({});
    return 1;
  } catch (const retain::Error&) {  // It has crossed from the library.
    const retain::Retention op(retain::Spec::retnet({.heads = 1, .key_dim = 4, .value_dim = 4}));
    return retain::check(op, retain::RandomCheckInput{.tokens = 40}).passed() ? 0 : 1;
  }
}
